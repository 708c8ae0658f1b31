# The CA-CDSR paper's §5.1.4. Use it with --config_files=CA-CDSR-paper and --num_samples.
learning_rate: [0.0001, 0.0005, 0.001]
generation_weight: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
alignment_weight: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
anneal_epochs: [25, 50, 75, 100, 200]
