# Table 4 of the CA-CDSR paper. "+" is the backbone with the alignment.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  GRU4Rec: {model: CA-CDSR, backbone: gru4rec, generation_weight: 0, alignment_weight: 0}
  GRU4Rec+: {model: CA-CDSR, backbone: gru4rec}
  SASRec: {model: CA-CDSR, backbone: sasrec, generation_weight: 0, alignment_weight: 0}
  SASRec+: {model: CA-CDSR, backbone: sasrec}
  GNN-Attention: {model: CA-CDSR, generation_weight: 0, alignment_weight: 0}
  CA-CDSR: {model: CA-CDSR}
