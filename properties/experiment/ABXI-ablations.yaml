# Table 4 of the ABXI paper.
datasets: [food_kitchen]
settings: {loss_average: user}  # the paper's Eq. 8
variants:
  ABXI: {model: ABXI}
  Vts: {model: ABXI, alignment: timestamp}
  V1: {model: ABXI, domain_rank: 0}
  V2: {model: ABXI, domain_projectors: false, invariant_projector: false}
  V3: {model: ABXI, invariant_rank: 0}
  V4: {model: ABXI, domain_rank: 0, invariant_rank: 0, domain_projectors: false, invariant_projector: false}
  Ve3: {model: ABXI, domain_rank: 0, shared_encoder: false}
  Vdp3: {model: ABXI, domain_rank: proj}
  Vip3: {model: ABXI, invariant_rank: proj}
  Vip2: {model: ABXI, invariant_rank: proj, invariant_projector: false}
