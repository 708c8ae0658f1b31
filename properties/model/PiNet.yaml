embedding_size: 64
dropout_prob: 0.3
state_dropout_prob: 0.0
members: 2

epochs: 10
learning_rate: 0.02
weight_decay: 0.15
clip_grad_value: 5
