learning_rate: {loguniform: [0.001, 0.03]}
weight_decay: {loguniform: [0.01, 1]}
dropout_prob: {uniform: [0, 0.5]}
train_neg_sample_args.sample_num: [1, 4, 8]
reg_weight: {loguniform: [0.0001, 0.1]}
