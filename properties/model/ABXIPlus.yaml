embedding_size: 128
n_layers: 1
n_heads: 2
dropout_prob: 0.5
attn_dropout_prob: 0.5
domain_rank: 16
invariant_rank: 64
domain_projectors: true
invariant_projector: true
shared_encoder: true
alignment: task
temperature: 0.75
train_neg_sample_args: {sample_num: 128}
loss_average: target
lookahead: 4
lookahead_decay: 0.6
graph_layers: 0
graph_neighbours: both

epochs: 36
learning_rate: 0.002
weight_decay: 1.2
