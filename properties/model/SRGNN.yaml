epochs: 3
learning_rate: 0.01
weight_decay: 0.1
train_batch_size: 512
