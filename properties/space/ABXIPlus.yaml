learning_rate: {loguniform: [0.002, 0.008]}
weight_decay: {loguniform: [0.4, 2.5]}
dropout_prob: {uniform: [0.2, 0.6]}
temperature: {loguniform: [0.75, 3]}
graph_weight: {uniform: [0, 2]}
lookahead_decay: {uniform: [0, 0.9]}
recency_power: {uniform: [0, 0.8]}
