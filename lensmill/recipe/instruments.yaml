# docs/instruments.md gives the source of each number.

hst:
  pixel_scale: 0.05
  bands:
    - name: F814W
      wavelengths: [708, 891]
      zero_point: 25.94
      sky: 22.0
      exposure: 507
      exposures: 4
      read_noise: 4.7
      dark_current: 0.0161
      psf: {kind: optical, diameter: 2.4, obscuration: 0.33, struts: 4, strut_thickness: 0.011, blur: 0.062}

euclid:
  pixel_scale: 0.1
  bands:
    - name: VIS
      wavelengths: [542, 924]
      zero_point: 25.72
      sky: 22.3
      exposure: 566
      exposures: 4
      read_noise: 4.2
      dark_current: 0.001
      psf: &euclid {kind: optical, diameter: 1.2, obscuration: 0.33, struts: 3, strut_thickness: 0.01, blur: 0.088}
    - &nisp
      name: "Y"
      wavelengths: [951, 1216]
      zero_point: 25.04
      sky: 22.1
      exposure: 87.2
      exposures: 4
      read_noise: 6.1
      detector_pixel_scale: 0.3
      psf: {<<: *euclid, blur: 0.406}
    - <<: *nisp
      name: J
      wavelengths: [1168, 1572]
      zero_point: 25.26
      sky: 22.2
      psf: {<<: *euclid, blur: 0.402}
    - <<: *nisp
      name: H
      wavelengths: [1524, 2027]
      zero_point: 25.21
      sky: 22.3
      psf: {<<: *euclid, blur: 0.393}

lsst:
  pixel_scale: 0.2
  bands:
    - name: u
      wavelengths: [335, 398]
      zero_point: 26.44
      sky: 22.59
      exposure: 30
      exposures: 56
      read_noise: 8.8
      dark_current: 0.2
      psf: {kind: moffat, fwhm: 1.01, beta: 5}
    - &snaps
      name: g
      wavelengths: [409, 552]
      zero_point: 28.29
      sky: 21.98
      exposure: 15
      exposures: 148
      read_noise: 8.8
      dark_current: 0.2
      psf: {kind: moffat, fwhm: 0.96, beta: 5}
    - <<: *snaps
      name: r
      wavelengths: [553, 689]
      zero_point: 28.13
      sky: 20.94
      exposures: 368
      psf: {kind: moffat, fwhm: 0.92, beta: 5}
    - <<: *snaps
      name: i
      wavelengths: [692, 817]
      zero_point: 27.81
      sky: 20.01
      exposures: 374
      psf: {kind: moffat, fwhm: 0.88, beta: 5}
    - <<: *snaps
      name: z
      wavelengths: [819, 921]
      zero_point: 27.42
      sky: 18.80
      exposures: 332
      psf: {kind: moffat, fwhm: 0.85, beta: 5}
    - <<: *snaps
      name: "y"
      wavelengths: [921, 1006]
      zero_point: 26.59
      sky: 18.20
      exposures: 342
      psf: {kind: moffat, fwhm: 0.83, beta: 5}

roman:
  pixel_scale: 0.11
  bands:
    - &wfi
      name: F106
      wavelengths: [927, 1192]
      zero_point: 26.35
      sky: 22.20
      exposure: 139.8
      exposures: 6
      read_noise: 8.5
      dark_current: 0.015
      psf: {kind: optical, diameter: 2.36, obscuration: 0.303, struts: 6, strut_thickness: 0.033, blur: 0.042}
    - {<<: *wfi, name: F129, wavelengths: [1131, 1454], zero_point: 26.35, sky: 22.24}
    - {<<: *wfi, name: F158, wavelengths: [1380, 1774], zero_point: 26.38, sky: 22.26}
    - {<<: *wfi, name: F184, wavelengths: [1683, 2000], zero_point: 25.91, sky: 22.02}

jwst:
  pixel_scale: 0.03
  bands:
    - &short
      name: F115W
      wavelengths: [1013, 1281]
      zero_point: 27.59
      sky: 21.81
      exposure: 257
      exposures: 4
      read_noise: 9.2
      dark_current: 0.002
      detector_pixel_scale: 0.031
      psf: &jwst {kind: optical, diameter: 6.6, obscuration: 0.23, struts: 3, strut_thickness: 0.019, blur: 0.021}
    - <<: *short
      name: F150W
      wavelengths: [1332, 1668]
      zero_point: 27.90
      sky: 21.99
      psf: {<<: *jwst, blur: 0.022}
    - &long
      name: F277W
      wavelengths: [2403, 3124]
      zero_point: 28.00
      sky: 22.50
      exposure: 257
      exposures: 4
      read_noise: 8.7
      dark_current: 0.034
      detector_pixel_scale: 0.063
      psf: {<<: *jwst, blur: 0.040}
    - <<: *long
      name: F444W
      wavelengths: [3877, 4958]
      zero_point: 28.19
      sky: 22.05
      psf: {<<: *jwst, blur: 0.058}

cfhtls:
  pixel_scale: 0.186
  bands:
    - &megacam
      name: g
      wavelengths: [414, 559]
      zero_point: 26.96
      sky: 21.6
      exposure: 500
      exposures: 5
      read_noise: 5
      resampling: lanczos3
      full_well: 105000
      psf: {kind: moffat, fwhm: {normal: [0.78, 0.1], min: 0.55, max: 1.05}}
    - <<: *megacam
      name: r
      wavelengths: [564, 685]
      zero_point: 26.47
      sky: 20.75
      exposures: 4
      psf: {kind: moffat, fwhm: {normal: [0.72, 0.09], min: 0.5, max: 1}}
    - <<: *megacam
      name: i
      wavelengths: [698, 843]
      zero_point: 26.24
      sky: 19.4
      exposure: 615
      exposures: 7
      psf: {kind: moffat, fwhm: {normal: [0.66, 0.11], min: 0.45, max: 1}}
