# The first layer of every run's settings. docs/settings.md explains each.
seed: 0
data_path: ./dataset_atomic
run_dir: null
use_gpu: true
show_progress: true

MAX_ITEM_LIST_LENGTH: 50
history: merged
blend: false
blend_columns: null
horizon: null
use_text: false
text_encoder: null
eval_args: {mode: full, split: leave_one_out, seed: 0, order: TO, group_by: user}
exclude_seen: null
protocol: 3
cart_completion: false
bound_users: true
follow_data: true
metrics: [Hit, Recall, NDCG, MRR]
topk: [5, 10]
valid_metric: MRR
valid_targets: 5000
eval_batch_size: 512

epochs: 30
stop_epoch: null
eval_step: 1
stopping_step: 10
train_batch_size: auto
item_update_step: 1
precision: float32
learner: adamw
learning_rate: 0.003
adam_betas: [0.9, 0.999]
weight_decay: 0.0
warmup_epochs: 1
lr_schedule: linear
lr_decay: 1.0
lr_patience: 30
ema_decay: 0.99
clip_grad_norm: null
clip_grad_value: null
