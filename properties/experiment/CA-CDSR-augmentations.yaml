# Table 5 of the CA-CDSR paper. Its figures for Tri-CDR are those of Table 2, so that row is the model itself.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  Sequence encoder: {model: CA-CDSR, generation_weight: 0, alignment_weight: 0}
  Edge drop: {model: CA-CDSR, augmentation: edge_drop}
  SimGCL: {model: CA-CDSR, augmentation: simgcl}
  Tri-CDR: {model: Tri-CDR}
  CA-CDSR: {model: CA-CDSR}
