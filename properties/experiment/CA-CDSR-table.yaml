# Table 2 of the CA-CDSR paper, with its metrics and full ranking. Each row has its own model's defaults.
# food_kitchen stands in for the paper's data, which `build --c2dsr` imports.
datasets: [food_kitchen]
modes: [full]
columns: [MRR, Recall@10, Recall@20, NDCG@10, NDCG@20]
optional: [MIFN]  # as in the paper, it has no figures where there is no knowledge graph
variants:
  BPR: {model: BPR}
  ItemKNN: {model: ItemKNN}
  NCF: {model: NCF}
  CoNet: {model: CoNet}
  GRU4Rec: {model: GRU4Rec}
  SASRec: {model: SASRec}
  SR-GNN: {model: SRGNN}
  PiNet: {model: PiNet}
  MIFN: {model: MIFN}
  C2DSR: {model: C2DSR}
  Tri-CDR: {model: Tri-CDR}
  CA-CDSR: {model: CA-CDSR}
