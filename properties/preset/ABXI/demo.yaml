embedding_size: 32
dropout_prob: 0.2
attn_dropout_prob: 0.2
loss_average: user
epochs: 12
eval_step: 1
learning_rate: 0.005
weight_decay: 2
