# The defaults of MGCL's code.
embedding_size: 50
n_layers: 2
n_heads: 1
dropout_prob: 0.5
attn_dropout_prob: 0.5
loss_type: pair
train_neg_sample_args: {sample_num: 1, shared_by: 1}
graph_layers: 3
source_until: target_item
domain_contrast_weight: 0.5
view_contrast_weight: 0.5
norm_weight: 0.001

epochs: 500
train_batch_size: 128
learner: adam
learning_rate: 0.001
weight_decay: 0
warmup_epochs: 0
lr_schedule: constant
ema_decay: 0
