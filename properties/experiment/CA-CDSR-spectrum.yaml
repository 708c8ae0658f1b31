# Figure 3 of the CA-CDSR paper: in place of the adaptive filter, five singular values of Ê are scaled by hand.
# The paper's text does not list its coefficients, so these are ours.
datasets: [food_kitchen]
settings: {eval_args.mode: full}
variants:
  Top 1-5 × 0: {model: CA-CDSR, spectrum_filter: [0, 0, 0, 0, 0]}
  Top 1-5 × 0.25: {model: CA-CDSR, spectrum_filter: [0.25, 0.25, 0.25, 0.25, 0.25]}
  Top 1-5 × 0.5: {model: CA-CDSR, spectrum_filter: [0.5, 0.5, 0.5, 0.5, 0.5]}
  Top 1-5 × 0.75: {model: CA-CDSR, spectrum_filter: [0.75, 0.75, 0.75, 0.75, 0.75]}
  Top 6-10 × 0: {model: CA-CDSR, spectrum_filter: [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]}
  Top 6-10 × 0.25: {model: CA-CDSR, spectrum_filter: [1, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25, 0.25]}
  Top 6-10 × 0.5: {model: CA-CDSR, spectrum_filter: [1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]}
  Top 6-10 × 0.75: {model: CA-CDSR, spectrum_filter: [1, 1, 1, 1, 1, 0.75, 0.75, 0.75, 0.75, 0.75]}
  No filter: {model: CA-CDSR, spectrum_filter: false}
  Adaptive filter: {model: CA-CDSR}
