# The defaults of C2DSR's own code.
embedding_size: 256
n_layers: 2
n_heads: 1
dropout_prob: 0.2
attn_dropout_prob: 0.2
graph_layers: 1
graph_neighbours: successors
recommendation_weight: 0.7
loss_positions: 10
softmax: full

epochs: 100
item_update_step: 1
train_batch_size: 256
learner: adam
learning_rate: 0.001
adam_betas: [0.9, 0.98]
weight_decay: 0
warmup_epochs: 0
lr_schedule: constant
ema_decay: 0
