embedding_size: 32
dropout_prob: 0.2
attn_dropout_prob: 0.2
epochs: 12
learning_rate: 0.005
