# ABXILive beside the lists, and beside its own blend without the model.
datasets: [food_kitchen]
seeds: [0]
variants:
  ABXILive: {model: ABXILive}
  Signals alone: {model: Trending, blend: true, use_text: auto}
  Trending: {model: Trending}
  Repeat: {model: Repeat}
  Pop: {model: Pop}
