# The defaults of Tri-CDR's own code. The number of epochs and the share for pretraining are ours.
embedding_size: 64
n_layers: 2
n_heads: 1
dropout_prob: 0.2
attn_dropout_prob: 0.2
pretrain_share: 0.5
loss_type: pair
train_neg_sample_args: {sample_num: 1, shared_by: 1}
score_scale: 5
contrast_weight: 1
pair_weights: [1, 1, 1]
triplet_weight: 1
margin: 1

epochs: 200
stopping_step: 10
train_batch_size: 120
learner: adam
learning_rate: 0.001
adam_betas: [0.9, 0.98]
weight_decay: 0
warmup_epochs: 0
lr_schedule: exponential
lr_decay: 0.99
ema_decay: 0
