mlp_hidden_size: [32]
dropout_prob: 0.3
train_neg_sample_args: {sample_num: 4}
epochs: 4
learning_rate: 0.005
weight_decay: 0.5
