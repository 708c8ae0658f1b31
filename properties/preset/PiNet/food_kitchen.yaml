weight_decay: 0.3
dropout_prob: 0.4
