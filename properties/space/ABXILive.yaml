learning_rate: {loguniform: [0.002, 0.008]}
weight_decay: {loguniform: [0.1, 2.5]}
dropout_prob: {uniform: [0.1, 0.5]}
graph_weight: {uniform: [0, 2]}
lookahead_decay: {uniform: [0, 0.9]}
