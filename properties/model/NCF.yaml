embedding_size: 64
dropout_prob: 0.3
mlp_hidden_size: [32, 16]
train_neg_sample_args: {sample_num: 4}

epochs: 8
eval_step: 2
learning_rate: 0.01
weight_decay: 0.4
