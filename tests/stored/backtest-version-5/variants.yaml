datasets: [sample]
settings: {embedding_size: 4, epochs: 1, MAX_ITEM_LIST_LENGTH: 5, use_gpu: false}
variants:
  Trending: {model: Trending}
  blended: {model: SASRec, blend: true}
