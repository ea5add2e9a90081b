# Lenses in Euclid's VIS band, for examples/posterior.py. The distributions here are the posterior's prior.
count: 24000
seed: 1
splits: {train: 0.8, val: 0.1, test: 0.1}
galaxies: {kind: sersic}
kappa:
  kind: power_law
  theta_e: {uniform: [0.6, 1.6]}
  e1: {normal: [0, 0.1]}
  e2: {normal: [0, 0.1]}
survey:
  instrument: euclid
  bands: [VIS]
  pixels: 48
  lens_offset: {uniform: [0, 0.1]}
  source: {magnitude: {uniform: [22.5, 24.5]}}
  labels: [theta_e]
selection: {min_images: 2, min_signal_to_noise: 20}
