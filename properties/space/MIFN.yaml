learning_rate: {loguniform: [0.003, 0.03]}
weight_decay: {loguniform: [0.05, 1]}
dropout_prob: {uniform: [0.1, 0.6]}
graph_history: [3, 10, 30]
graph_size: [50, 100, 200]
