learning_rate: {loguniform: [0.0005, 0.005]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
domain_rank: [4, 16, 64]
invariant_rank: [4, 16, 64]
