embedding_size: 64
n_layers: 1
dropout_prob: 0.5
temperature: 1.0
train_neg_sample_args: {sample_num: 128, shared_by: 64}

epochs: 30
learning_rate: 0.01
weight_decay: 0.8
