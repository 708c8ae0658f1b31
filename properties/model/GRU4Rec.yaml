embedding_size: 64
n_layers: 1
dropout_prob: 0.4
temperature: 1.0
train_neg_sample_args: {sample_num: 128}

epochs: 30
learning_rate: 0.005
weight_decay: 1.0
