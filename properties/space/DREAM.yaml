learning_rate: {loguniform: [0.001, 0.01]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
focal_power: [0, 1, 2]
contrast_weight: {loguniform: [0.01, 1]}
