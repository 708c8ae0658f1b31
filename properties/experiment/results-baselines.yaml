# The baselines with their defaults, and ABXI at their width. Epochs are chosen by sampled ranking.
datasets: [food_kitchen]
settings: {embedding_size: 64, eval_step: 2}
modes: [uni999, full]
variants:
  ABXI: {model: ABXI, learning_rate: 0.003, weight_decay: 1.2, dropout_prob: 0.4, epochs: 24}
  SASRec-2: {model: SASRec}
  SASRec-1: {model: SASRec, history: own_domain}
  GRU4Rec-2: {model: GRU4Rec}
  BERT4Rec-2: {model: BERT4Rec}
  Tri-CDR: {model: Tri-CDR}
  PiNet: {model: PiNet}
  SRGNN: {model: SRGNN, eval_step: 1}
  NeuMF: {model: NeuMF}
  BPR: {model: BPR}
  ItemKNN: {model: ItemKNN}
  Pop: {model: Pop}
