# Table 3 of the CA-CDSR paper.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  A CA-CDSR: {model: CA-CDSR}
  B no contrast: {model: CA-CDSR, generation_weight: 0, alignment_weight: 0}
  C no generation: {model: CA-CDSR, generation_weight: 0}
  D no sequence noise: {model: CA-CDSR, augmentation: gaussian}
  E no alignment: {model: CA-CDSR, alignment_weight: 0}
  F no filter: {model: CA-CDSR, spectrum_filter: false}
  G no annealing: {model: CA-CDSR, anneal_epochs: 0}
