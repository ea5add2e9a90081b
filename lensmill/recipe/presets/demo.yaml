# Synthetic galaxies behind synthetic halos, observed as HST would. It needs no data.
count: 1000
seed: 1
splits: {train: 0.9, val: 0.1}
examples_per_shard: 250

galaxies:
  - kind: synthetic
    count: 80
    pixels: 158          # drawn larger than needed,
    crop: 15             # then cut to 128 pixels
    max_shift: 15        # around a random centre

kappa:
  - kind: synthetic
    count: 80
    kappa_fov: 7.68                    # arcseconds
    theta_e: {uniform: [0.7, 1.8]}     # each use of a map is scaled to a new Einstein radius

observation:
  lens_pixels: 128
  source_fov: 3
  psf_fwhm: {normal: [0.08, 0.05], min: 0.06, max: 0.3}
  noise_rms: {log_uniform: [0.005, 0.04]}

selection:
  image: noiseless
  min_magnification: 3
  min_source_signal_pixels: 20
