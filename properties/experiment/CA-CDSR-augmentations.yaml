# Table 5 of the CA-CDSR paper, without its Tri-CDR row.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  Sequence encoder: {model: CA-CDSR, generation_weight: 0, alignment_weight: 0}
  Edge drop: {model: CA-CDSR, augmentation: edge_drop}
  SimGCL: {model: CA-CDSR, augmentation: simgcl}
  CA-CDSR: {model: CA-CDSR}
