model: ABXILive
dataset: sample
seed: 0
data_path: ./dataset_atomic
run_dir: null
use_gpu: false
show_progress: true
MAX_ITEM_LIST_LENGTH: 8
history: merged
blend: true
use_text: auto
text_encoder: null
eval_args:
  mode: full
  split:
    TS:
    - '2024-01-10'
    - '2024-01-25'
  seed: 0
  order: TO
  group_by: user
exclude_seen: null
protocol: 2
metrics:
- Hit
- Recall
- NDCG
- MRR
topk:
- 5
- 10
valid_metric: MRR
eval_batch_size: 512
epochs: 1
stop_epoch: null
eval_step: 2
stopping_step: 10
train_batch_size: auto
learner: adamw
learning_rate: 0.004
adam_betas:
- 0.9
- 0.95
weight_decay: 1.2
warmup_epochs: 1
lr_schedule: linear
lr_decay: 1.0
lr_patience: 30
ema_decay: 0.99
clip_grad_norm: null
clip_grad_value: null
graph_layers: 2
graph_neighbours: both
embedding_size: 4
dropout_prob: 0.4
n_layers: 1
n_heads: 2
attn_dropout_prob: 0.2
domain_rank: 16
invariant_rank: 32
domain_projectors: true
invariant_projector: true
shared_encoder: true
alignment: task
temperature: 1.5
train_neg_sample_args:
  sample_num: 256
loss_average: target
graph_weight: 1.0
input_scale: 4.0
lookahead: 4
lookahead_domains: target
lookahead_decay: 0.6
recency_power: 0.4
ensemble_size: 1
