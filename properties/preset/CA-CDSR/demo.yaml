embedding_size: 32
epochs: 12
