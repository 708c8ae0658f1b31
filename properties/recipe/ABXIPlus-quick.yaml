# The ABXI paper's accuracy on Food-Kitchen in the least time: two members without projectors or adapters, briefly.
ensemble_size: 2
domain_projectors: false
invariant_projector: false
domain_rank: 0
invariant_rank: 0
dropout_prob: 0.35

epochs: 6
eval_step: 6
item_update_step: 2
learning_rate: 0.007

# The model's defaults, which a data set's preset would otherwise replace.
embedding_size: 64
temperature: 1.5
graph_weight: 1.0
weight_decay: 1.2
