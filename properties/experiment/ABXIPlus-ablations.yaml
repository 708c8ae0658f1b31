# One member of ABXIPlus, and that member without each of its changes to ABXI.
datasets: [food_kitchen]
settings: {ensemble_size: 1}
variants:
  One member: {model: ABXIPlus}
  No graph: {model: ABXIPlus, graph_layers: 0}
  No lookahead: {model: ABXIPlus, lookahead: 1}
  No recency: {model: ABXIPlus, recency_power: 0}
  No input scale: {model: ABXIPlus, input_scale: 1}
