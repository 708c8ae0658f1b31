# How far the seed alone moves CA-CDSR, as a yardstick for CA-CDSR-ablations. Give it the same settings.
datasets: [food_kitchen]
seeds: [0, 1, 2]
settings: {eval_args.mode: full}
variants:
  CA-CDSR: {model: CA-CDSR}
