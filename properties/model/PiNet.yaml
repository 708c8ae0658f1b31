embedding_size: 64
dropout_prob: 0.2
state_dropout_prob: 0.0
members: 4

epochs: 16
learning_rate: 0.01
weight_decay: 0.1
clip_grad_value: 5
