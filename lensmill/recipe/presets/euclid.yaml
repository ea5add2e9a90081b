# Lenses and contaminants, as Euclid's wide survey sees them. It needs no data.
count: 1000
seed: 2
examples_per_shard: 250

galaxies:                                # the sources' shapes; kind: cosmos gives real ones
  - {kind: synthetic, count: 200, pixels: 96, half_light_radius: 0.3, peak_to_noise: 300}

kappa:
  - kind: power_law                      # its velocity dispersion and the redshifts give the Einstein radius

survey:
  instrument: euclid
  bands: [VIS]                           # add Y, J and H for colours
  pixels: 68
  z_lens: {normal: [0.55, 0.17], min: 0.3, max: 1}
  z_source: {normal: [1.9, 0.6], min: 1.1, max: 3.5}
  lens_offset: {uniform: [0, 0.3]}       # arcseconds
  lens_light:
    magnitude: {normal: [20.1, 0.5], min: 18.8, max: 21.4}
    magnitude_redshift: 0.5
  source:
    magnitude: {uniform: [22.8, 24.8]}
  field_galaxies: {density: 60, faintest: 26}
  negatives: {share: 0.5}
  variance: observed                     # the default, expected, gives the label away

selection:
  min_images: 2
  min_magnification: 4
  min_signal_to_noise: 35
