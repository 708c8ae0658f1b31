learning_rate: {loguniform: [0.001, 0.006]}
weight_decay: {loguniform: [0.5, 3]}
dropout_prob: {uniform: [0.2, 0.6]}
graph_weight: {uniform: [0, 2]}
lookahead_decay: {uniform: [0.3, 0.9]}
