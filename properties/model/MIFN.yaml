embedding_size: 64
dropout_prob: 0.4
state_dropout_prob: 0.0
relation_types: 5
graph_size: 50
graph_history: 10
graph_share: 0.02
train_neg_sample_args: {sample_num: 128, shared_by: 64}

epochs: 24
eval_step: 2
learning_rate: 0.02
weight_decay: 0.3
clip_grad_value: 5
