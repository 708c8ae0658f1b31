embedding_size: 128
n_layers: 1
n_heads: 1
dropout_prob: 0.25
attn_dropout_prob: 0.2
positions: from_end
loss_type: softmax
train_neg_sample_args: {sample_num: 128, shared_by: 64}
graph_layers: 3
source_until: request
domain_contrast_weight: 0.01
view_contrast_weight: 0.01
norm_weight: 0

epochs: 10
eval_step: 2
learning_rate: 0.008
weight_decay: 1.5
