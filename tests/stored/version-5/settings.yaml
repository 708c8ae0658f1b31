embedding_size: 4
epochs: 1
use_gpu: false
