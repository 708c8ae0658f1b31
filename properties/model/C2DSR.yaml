embedding_size: 256
n_layers: 2
n_heads: 1
dropout_prob: 0.3
attn_dropout_prob: 0.2
positions: from_start
graph_layers: 1
graph_neighbours: both
recommendation_weight: 0.7
loss_positions: null

epochs: 16
learning_rate: 0.005
adam_betas: [0.9, 0.98]
weight_decay: 0.5
