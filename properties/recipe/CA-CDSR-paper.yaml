# The CA-CDSR paper's recipe (its §5.1.4) and protocol.
# The rate, λ1, λ2 and the annealing span are single points of its grids: see space/CA-CDSR-paper.yaml.
MAX_ITEM_LIST_LENGTH: 30
eval_args: {mode: full}
topk: [10, 20]

embedding_size: 256
n_layers: 2
n_heads: 1
dropout_prob: 0.2
attn_dropout_prob: 0.2
graph_layers: 2
graph_neighbours: successors
generation_weight: 0.5
alignment_weight: 0.5
loss_reduction: sum
contrast_temperature: 0.2
noise_scale: 0.1
anneal_epochs: 50
softmax: full

epochs: 100
item_update_step: 1
stopping_step: 5
train_batch_size: 256
learner: adam
learning_rate: 0.001
weight_decay: 0
warmup_epochs: 0
lr_schedule: constant
ema_decay: 0
