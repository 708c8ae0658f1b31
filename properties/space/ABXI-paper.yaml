# The ABXI paper's Table 2 and §4.7. Use it with --config_files=ABXI-paper and --num_samples.
learning_rate: [0.001, 0.0001]
weight_decay: [50, 20, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0]
dropout_prob: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
domain_rank: [4, 8, 16, 32, 64, 128]
invariant_rank: [4, 8, 16, 32, 64, 128]
