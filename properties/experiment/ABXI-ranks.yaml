# Figure 4 of the ABXI paper. A rank is cut to half of embedding_size, so 128 needs the full width of 256.
datasets: [food_kitchen]
settings: {loss_average: user}  # the paper's Eq. 8
variants:
  r_d={}:
    model: ABXI
    vary: {domain_rank: [0, 4, 8, 16, 32, 64, 128, proj]}
  r_i={}:
    model: ABXI
    vary: {invariant_rank: [0, 4, 8, 16, 32, 64, 128, proj]}
