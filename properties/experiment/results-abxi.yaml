# ABXI and ABXIPlus with their defaults, under the ABXI paper's protocol and with full ranking.
datasets: [food_kitchen]
seeds: [0, 1, 2]
modes: [uni999, full]
variants:
  ABXI: {model: ABXI}
  ABXIPlus: {model: ABXIPlus}
