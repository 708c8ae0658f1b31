embedding_size: 64
n_layers: 1
n_heads: 1
dropout_prob: 0.5
attn_dropout_prob: 0.2
positions: from_end
temperature: 1.0
train_neg_sample_args: {sample_num: 128, shared_by: 64}
focal_power: 2
contrast_weight: 0.1
contrast_temperature: 0.2

epochs: 24
eval_step: 4
learning_rate: 0.007
weight_decay: 0.7
