# How far the seed alone moves ABXI, as a yardstick for ABXI-ablations. Give it the same settings.
datasets: [food_kitchen]
seeds: [0, 1, 2]
settings: {loss_average: user}  # the paper's Eq. 8
variants:
  ABXI: {model: ABXI}
