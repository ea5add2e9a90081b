# Lenses and contaminants, as Rubin sees them after ten years. It needs no data.
count: 1000
seed: 3
examples_per_shard: 250

galaxies:                                # the sources' shapes; kind: cosmos gives real ones
  - {kind: synthetic, count: 200, pixels: 96, half_light_radius: 0.3, peak_to_noise: 300}

kappa:
  - kind: power_law
    theta_e: {uniform: [1, 2.2]}         # arcseconds; the seeing hides smaller lenses

survey:
  instrument: lsst
  bands: [g, r, i]
  reference_band: i
  pixels: 54
  psf_pixels: 25
  z_lens: {normal: [0.55, 0.17], min: 0.3, max: 1}
  z_source: {normal: [1.9, 0.6], min: 1.1, max: 3.5}
  lens_offset: {uniform: [0, 0.3]}       # arcseconds
  lens_light:
    magnitude: {normal: [19.8, 0.4], min: 18.8, max: 20.8}
    magnitude_redshift: 0.5
  source:
    magnitude: {uniform: [22, 24]}
  field_galaxies: {density: 110, faintest: 26.5}
  negatives: {share: 0.5}
  variance: observed                     # the default, expected, gives the label away

selection:
  min_images: 2
  min_magnification: 4
  min_signal_to_noise: 100
