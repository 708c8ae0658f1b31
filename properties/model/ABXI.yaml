embedding_size: 256
n_layers: 1
n_heads: 2
dropout_prob: 0.5
attn_dropout_prob: 0
domain_rank: 16
invariant_rank: 64
domain_projectors: true
invariant_projector: true
shared_encoder: true
alignment: task
temperature: 0.75
train_neg_sample_args: {sample_num: 128, shared_by: 64}
loss_average: target

epochs: 18
eval_step: 2
item_update_step: auto
learning_rate: 0.003
weight_decay: 2.7
