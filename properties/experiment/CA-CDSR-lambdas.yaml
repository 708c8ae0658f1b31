# Figures 4 and 5 of the CA-CDSR paper.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  λ1=0: {model: CA-CDSR, generation_weight: 0}
  λ1=0.3: {model: CA-CDSR, generation_weight: 0.3}
  λ1=0.5: {model: CA-CDSR, generation_weight: 0.5}
  λ1=0.7: {model: CA-CDSR, generation_weight: 0.7}
  λ1=1: {model: CA-CDSR, generation_weight: 1}
  λ1=10: {model: CA-CDSR, generation_weight: 10}
  λ2=0: {model: CA-CDSR, alignment_weight: 0}
  λ2=0.3: {model: CA-CDSR, alignment_weight: 0.3}
  λ2=0.5: {model: CA-CDSR, alignment_weight: 0.5}
  λ2=0.7: {model: CA-CDSR, alignment_weight: 0.7}
  λ2=1: {model: CA-CDSR, alignment_weight: 1}
  λ2=10: {model: CA-CDSR, alignment_weight: 10}
