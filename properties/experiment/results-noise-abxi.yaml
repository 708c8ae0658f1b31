# How far the seed alone moves ABXI, as a yardstick for ABXI-ablations. Give it the same settings.
datasets: [food_kitchen]
seeds: [0, 1, 2]
variants:
  ABXI: {model: ABXI}
