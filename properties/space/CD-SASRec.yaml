learning_rate: {loguniform: [0.001, 0.01]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
n_layers: [1, 2]
