learning_rate: {loguniform: [0.001, 0.01]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
domain_contrast_weight: {loguniform: [0.01, 1]}
view_contrast_weight: {loguniform: [0.01, 1]}
source_until: [target_item, request]
