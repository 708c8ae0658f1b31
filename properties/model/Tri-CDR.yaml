embedding_size: 64
n_layers: 1
n_heads: 1
dropout_prob: 0.5
attn_dropout_prob: 0.2
positions: from_end
pretrain_share: 0.5
loss_type: softmax
train_neg_sample_args: {sample_num: 128, shared_by: 1}
score_scale: 12
contrast_weight: 0.02
pair_weights: [1, 1, 1]
triplet_weight: 0.02
margin: 1

epochs: 24
learning_rate: 0.005
adam_betas: [0.9, 0.98]
weight_decay: 0.7
