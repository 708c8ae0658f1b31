embedding_size: 64
n_layers: 2
n_heads: 1
dropout_prob: 0.5
attn_dropout_prob: 0.2
positions: from_start
backbone: gnn_attention
graph_layers: 2
graph_neighbours: both
generation_weight: 0.02
alignment_weight: 0.05
loss_reduction: mean
contrast_temperature: 0.2
augmentation: sequence
noise_scale: 0.1
edge_drop_prob: 0.1
spectrum_filter: true
anneal_epochs: 4
softmax: auto
train_neg_sample_args: {sample_num: 512, shared_by: 64}

epochs: 10
item_update_step: auto
learning_rate: 0.007
weight_decay: 1
