# Table 3 of the ABXI paper, with its data sets, seeds and metrics. Each row has its own model's defaults.
# "-1" reads the target's domain alone, and "-2" the merged history.
datasets: [food_kitchen, beauty_electronics, movie_book]
seeds: [3407, 0, 1, 2, 3]
columns: [Hit@5, Hit@10, NDCG@10, MRR]
variants:
  SASRec-1: {model: SASRec, history: own_domain}
  BERT4Rec-1: {model: BERT4Rec, history: own_domain}
  CD-SASRec: {model: CD-SASRec}
  CD-ASR: {model: CD-ASR}
  MGCL: {model: MGCL}
  SASRec-2: {model: SASRec}
  BERT4Rec-2: {model: BERT4Rec}
  C2DSR: {model: C2DSR}
  DREAM: {model: DREAM}
  ABXI: {model: ABXI}
