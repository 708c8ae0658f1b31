# ABXI at d = 64, chosen on Food-Kitchen's validation data. A narrower model wants less weight decay.
embedding_size: 64
dropout_prob: 0.4
epochs: 24
eval_step: 1
learning_rate: 0.003
weight_decay: 1.2
