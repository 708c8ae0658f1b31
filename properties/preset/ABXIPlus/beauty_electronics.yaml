# From trials of one member on this data set's validation targets, where the gains were within seed noise.
temperature: 1.0
graph_weight: 0.8
weight_decay: 1.6
