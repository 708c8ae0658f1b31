embedding_size: 64
n_layers: 2
n_heads: 1
dropout_prob: 0.5
attn_dropout_prob: 0.2
positions: from_start
graph_layers: 1
graph_neighbours: both
recommendation_weight: 0.7
loss_positions: null
softmax: auto
train_neg_sample_args: {sample_num: 512, shared_by: 64}

epochs: 10
item_update_step: auto
learning_rate: 0.007
adam_betas: [0.9, 0.98]
weight_decay: 1
