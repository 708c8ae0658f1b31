# CA-CDSR against what it claims to beat. Epochs are chosen by full ranking.
datasets: [food_kitchen]
settings: {embedding_size: 64, eval_args.mode: full, eval_step: 2}
modes: [uni999, full]
variants:
  CA-CDSR: {model: CA-CDSR}
  CA-CDSR B: {model: CA-CDSR, generation_weight: 0, alignment_weight: 0}
  C2DSR: {model: C2DSR}
