# Chosen on this data set's validation targets. Wide members suit Beauty, at three times the defaults' cost.
ensemble_size: 3
embedding_size: 256
dropout_prob: 0.5
invariant_rank: 64
temperature: 1.0
graph_weight: 0.5
learning_rate: 0.002
weight_decay: 2.4
