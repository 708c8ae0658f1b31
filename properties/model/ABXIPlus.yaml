embedding_size: 64
n_layers: 1
n_heads: 2
dropout_prob: 0.4
attn_dropout_prob: 0.2
domain_rank: 16
invariant_rank: 32
domain_projectors: true
invariant_projector: true
shared_encoder: true
alignment: task
temperature: 1.5
train_neg_sample_args: {sample_num: 256, shared_by: 64}
loss_average: target

ensemble_size: 6
graph_layers: 2
graph_neighbours: both
graph_weight: 1.0
input_scale: 4
lookahead: 4
lookahead_domains: target
lookahead_decay: 0.6
recency_power: 0.4

epochs: 18
item_update_step: auto
eval_step: 2
learning_rate: 0.004
weight_decay: 1.2
adam_betas: [0.9, 0.95]
