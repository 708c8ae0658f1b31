learning_rate: {loguniform: [0.001, 0.01]}
weight_decay: {loguniform: [0.1, 4]}
dropout_prob: {uniform: [0.1, 0.6]}
recommendation_weight: {uniform: [0.5, 1]}
graph_neighbours: [successors, predecessors, both]
