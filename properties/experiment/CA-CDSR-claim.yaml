# CA-CDSR against its variant B and C2DSR under the paper's recipe, but at d = 64, and with the sampled softmax and
# the spread item updates that so large a catalogue needs on a CPU. docs/ablations.md shows how to build the data set.
datasets: [movie_book_logs]
seeds: [0, 1, 2]
columns: [MRR, Recall@10, NDCG@10]
# Protocol 2 holds out single events, as the paper does, and not a user's whole day.
settings: {protocol: 2, MAX_ITEM_LIST_LENGTH: 30, eval_args.mode: full, topk: [10, 20]}
variants:
  CA-CDSR: &paper
    model: CA-CDSR
    config_files: [CA-CDSR-paper]
    embedding_size: 64
    softmax: sampled
    item_update_step: auto
    stopping_step: 5
    anneal_epochs: 25
    generation_weight: 0.1
    alignment_weight: 0.1
  CA-CDSR B: {<<: *paper, generation_weight: 0, alignment_weight: 0}
  C2DSR:
    model: C2DSR
    config_files: [C2DSR-paper]
    embedding_size: 64
    softmax: sampled
    item_update_step: auto
    stopping_step: 5
