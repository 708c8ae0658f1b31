# For a model with no space of its own.
learning_rate: {loguniform: [0.0003, 0.02]}
weight_decay: [0, 0.1, 0.3, 1]
