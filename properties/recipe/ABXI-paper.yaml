# The ABXI paper's recipe (its Table 2), with its ranks for Food-Kitchen.
# For Beauty-Electronics it has domain_rank 16, and for Movie-Book both ranks 4.
# The paper gives the rate, the weight decay and the dropout as grids. These values are the authors' code's.
embedding_size: 256
dropout_prob: 0.5
domain_rank: 64
invariant_rank: 64
temperature: 0.75
train_neg_sample_args: {sample_num: 128, shared_by: 1}
item_update_step: 1
loss_average: user

epochs: 500
eval_step: 1
stopping_step: 60
train_batch_size: 256
learner: adamw
learning_rate: 0.0001
weight_decay: 5
warmup_epochs: 5
lr_schedule: plateau
lr_decay: 0.3162
lr_patience: 30
ema_decay: 0
