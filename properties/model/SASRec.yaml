embedding_size: 64
n_layers: 1
n_heads: 2
dropout_prob: 0.5
attn_dropout_prob: 0.2
positions: from_end
temperature: 1.0
train_neg_sample_args: {sample_num: 128, shared_by: 64}

epochs: 36
learning_rate: 0.003
weight_decay: 0.7
