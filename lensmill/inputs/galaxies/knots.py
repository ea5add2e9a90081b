"""GalSim's star-forming knots, drawn faster."""

from typing import Any

import galsim
import numpy as np

from lensmill.arrays import product


class Knots(galsim.RandomKnots):
    """A point's spectrum is a wave in x times a wave in y, so their sum is one matrix product."""

    def _drawKImage(self, image: Any, jac: Any = None) -> None:
        x, y = self.points.T if jac is None else jac @ self.points.T
        kx = image.scale * np.arange(image.xmin, image.xmax + 1)
        ky = image.scale * np.arange(image.ymin, image.ymax + 1)
        along_x = self.flux / self.npoints * np.exp(-1j * np.outer(x, kx))
        image.array[:] = product(np.exp(-1j * np.outer(ky, y)), along_x)
