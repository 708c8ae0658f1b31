# Figures 4 and 5 of the CA-CDSR paper.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  λ1={}:
    model: CA-CDSR
    vary: {generation_weight: [0, 0.3, 0.5, 0.7, 1, 10]}
  λ2={}:
    model: CA-CDSR
    vary: {alignment_weight: [0, 0.3, 0.5, 0.7, 1, 10]}
