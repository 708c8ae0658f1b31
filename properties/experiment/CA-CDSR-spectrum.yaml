# Figure 3 of the CA-CDSR paper: in place of the adaptive filter, five singular values of Ê are scaled by hand.
# The paper's text does not list its coefficients, so these are ours.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  Top 1-5 × {}:
    model: CA-CDSR
    vary:
      spectrum_filter:
        0: [0, 0, 0, 0, 0]
        0.25: [0.25, 0.25, 0.25, 0.25, 0.25]
        0.5: [0.5, 0.5, 0.5, 0.5, 0.5]
        0.75: [0.75, 0.75, 0.75, 0.75, 0.75]
  Top 6-10 × {}:
    model: CA-CDSR
    vary:
      spectrum_filter:
        0: [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]
        0.25: [1, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25, 0.25]
        0.5: [1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]
        0.75: [1, 1, 1, 1, 1, 0.75, 0.75, 0.75, 0.75, 0.75]
  No filter: {model: CA-CDSR, spectrum_filter: false}
  Adaptive filter: {model: CA-CDSR}
