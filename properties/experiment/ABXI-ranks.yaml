# Figure 4 of the ABXI paper. A rank is cut to half of embedding_size, so 128 needs the full width of 256.
datasets: [food_kitchen]
variants:
  r_d=0: {model: ABXI, domain_rank: 0}
  r_d=4: {model: ABXI, domain_rank: 4}
  r_d=8: {model: ABXI, domain_rank: 8}
  r_d=16: {model: ABXI, domain_rank: 16}
  r_d=32: {model: ABXI, domain_rank: 32}
  r_d=64: {model: ABXI, domain_rank: 64}
  r_d=128: {model: ABXI, domain_rank: 128}
  r_d=proj: {model: ABXI, domain_rank: proj}
  r_i=0: {model: ABXI, invariant_rank: 0}
  r_i=4: {model: ABXI, invariant_rank: 4}
  r_i=8: {model: ABXI, invariant_rank: 8}
  r_i=16: {model: ABXI, invariant_rank: 16}
  r_i=32: {model: ABXI, invariant_rank: 32}
  r_i=64: {model: ABXI, invariant_rank: 64}
  r_i=128: {model: ABXI, invariant_rank: 128}
  r_i=proj: {model: ABXI, invariant_rank: proj}
