# Chosen on this data set's validation targets, with one member.
temperature: 1.0
graph_weight: 0.8
weight_decay: 1.6
