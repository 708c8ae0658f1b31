# ABXIPlus as release 0.1 had it. Folders of format version 1 go on with these defaults.
embedding_size: 128
n_layers: 1
n_heads: 2
dropout_prob: 0.5
attn_dropout_prob: 0.2
domain_rank: 16
invariant_rank: 32
domain_projectors: true
invariant_projector: true
shared_encoder: true
alignment: task
temperature: 0.75
train_neg_sample_args: {sample_num: 128, shared_by: 1}
item_update_step: 1
loss_average: target
graph_layers: 2
graph_neighbours: both
graph_weight: 1.0
lookahead: 4
lookahead_decay: 0.6
lookahead_domains: all
recency_power: 0
input_scale: 1
ensemble_size: 1

epochs: 20
eval_step: 1
learning_rate: 0.002
weight_decay: 1.5
adam_betas: [0.9, 0.999]
