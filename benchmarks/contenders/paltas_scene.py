"""The scene of benchmarks/substructure.py in paltas, with the halos of Wagner-Carena et al. (2023).

This is paltas's configuration and a script too. It runs in an environment that has paltas, and prints the CPU
seconds of an image, and its numbers of subhalos and of halos along the line of sight.
"""

import json
import sys
import time

import numpy as np
from paltas.MainDeflector.simple_deflectors import PEMDShear
from paltas.Sources.sersic import SingleSersicSource
from paltas.Substructure.los_dg19 import LOSDG19
from paltas.Substructure.subhalos_dg19 import SubhalosDG19

numpix, kwargs_numerics, output_ab_zeropoint = 128, {"supersampling_factor": 2}, 25.127
_HALOS = {"m_min": 1e7, "m_max": 1e10, "c_0": 17, "conc_zeta": -0.25, "conc_beta": 0.7}
_HALOS |= {"conc_m_ref": 1e8, "dex_scatter": 0.13}
_SUBHALOS = {"sigma_sub": 2e-3, "shmf_plaw_index": -1.87, "m_pivot": 1e10, "k1": 0, "k2": 0}
_CONE = {"delta_los": 1, "z_min": 0.01, "dz": 0.01, "cone_angle": 8, "r_min": 0.5, "r_max": 10}
_CENTRE = {"center_x": 0.05, "center_y": -0.03}
_MASS = {"M200": 1e13, "z_lens": 0.5, "gamma": 2.05, "theta_E": 1.1, "e1": 0.1, "e2": -0.05, **_CENTRE}
_SOURCE = {"z_source": 1.5, "magnitude": -21, "output_ab_zeropoint": output_ab_zeropoint, "R_sersic": 0.2}
_SOURCE |= {"n_sersic": 1, "e1": 0.1, "e2": 0.1, "center_x": 0.1, "center_y": 0.1}
_DETECTOR = {
    "pixel_scale": 0.04,
    "ccd_gain": 1.58,
    "read_noise": 3,
    "exposure_time": 1380,
    "num_exposures": 1,
}
_DETECTOR |= {"magnitude_zero_point": output_ab_zeropoint, "sky_brightness": 21.83, "background_noise": None}
config_dict = {
    "subhalo": {"class": SubhalosDG19, "parameters": _HALOS | _SUBHALOS},
    "los": {"class": LOSDG19, "parameters": _HALOS | _CONE | {"alpha_dz_factor": 5}},
    "main_deflector": {
        "class": PEMDShear,
        "parameters": _MASS | {"gamma1": 0.03, "gamma2": 0.02, "ra_0": 0, "dec_0": 0},
    },
    "source": {"class": SingleSersicSource, "parameters": _SOURCE},
    "cosmology": {"parameters": {"cosmology_name": "planck18"}},
    "psf": {"parameters": {"psf_type": "GAUSSIAN", "fwhm": 0.08}},
    "detector": {"parameters": _DETECTOR},
}

if __name__ == "__main__":
    from paltas.Configs.config_handler import ConfigHandler

    np.random.seed(0)  # noqa: NPY002
    handler, count = ConfigHandler(__file__), int(sys.argv[1])
    handler.draw_image(new_sample=True)
    began = time.process_time()
    for _ in range(count):
        assert handler.draw_image(new_sample=True)[0].shape == (numpix, numpix)
    seconds = (time.process_time() - began) / count
    halos = [
        np.mean([sum("NFW" in name for name in draw()[0]) for _ in range(10)])
        for draw in (handler.subhalo_class.draw_subhalos, handler.los_class.draw_los)
    ]
    print(json.dumps([seconds, *halos]))
