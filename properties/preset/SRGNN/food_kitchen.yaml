weight_decay: 0.4
