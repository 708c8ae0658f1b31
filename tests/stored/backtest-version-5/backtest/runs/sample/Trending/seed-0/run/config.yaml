model: Trending
dataset: sample
seed: 0
data_path: ./dataset_atomic
run_dir: null
use_gpu: false
show_progress: true
MAX_ITEM_LIST_LENGTH: 5
history: merged
blend: false
use_text: false
text_encoder: null
eval_args:
  mode: full
  split: none
  seed: 0
  order: TO
  group_by: user
exclude_seen: null
protocol: 3
cart_completion: false
bound_users: true
follow_data: true
metrics:
- Hit
- Recall
- NDCG
- MRR
topk:
- 5
- 10
valid_metric: MRR
valid_targets: 5000
eval_batch_size: 512
epochs: 1
stop_epoch: null
eval_step: 1
stopping_step: 10
train_batch_size: 65536
item_update_step: 1
precision: float32
learner: adamw
learning_rate: 0.003
adam_betas:
- 0.9
- 0.999
weight_decay: 0.0
warmup_epochs: 1
lr_schedule: linear
lr_decay: 1.0
lr_patience: 30
ema_decay: 0.99
clip_grad_norm: null
clip_grad_value: null
embedding_size: 4
train_neg_sample_args:
  sample_num: 1
  shared_by: 1
