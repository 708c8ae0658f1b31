# The defaults of π-Net's own code.
embedding_size: 100
members: 4
dropout_prob: 0.2
state_dropout_prob: 0.2

epochs: 50
train_batch_size: 128
learner: adam
learning_rate: 0.001
weight_decay: 0
clip_grad_value: 5
warmup_epochs: 0
lr_schedule: constant
ema_decay: 0
