embedding_size: 64
n_layers: 1
n_heads: 2
dropout_prob: 0.3
attn_dropout_prob: 0.2
positions: from_end
mask_ratio: 0.5
temperature: 1.0
train_neg_sample_args: {sample_num: 128, shared_by: 1}

epochs: 80
learning_rate: 0.005
weight_decay: 0.8
stopping_step: 30
