learning_rate: {loguniform: [0.001, 0.01]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
contrast_weight: {loguniform: [0.01, 4]}
triplet_weight: {loguniform: [0.01, 10]}
score_scale: [5, 10, 20]
