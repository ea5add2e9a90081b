import numpy as np
import pytest

from lensmill import read_dataset
from lensmill.recipe.idealised import Selection
from lensmill.simulation.selection import rejection_reason
from tests.support import lens

CUTS = Selection(edge=2, min_source_signal_pixels=4)


def passing(**changes):
    image, source = np.zeros((12, 12)), np.zeros((6, 6))
    image[4:7, 5:7], source[2:4, 1:4] = 1, 1
    return lens(**{"lens": image, "source": source, "kappa": np.full((8, 8), 1.0), "source_fov": 2} | changes)


def test_magnification_is_a_ratio_of_sky_areas():
    ratio = (7.68 / 12) ** 2 / (2 / 6) ** 2
    assert rejection_reason(passing(), CUTS.model_copy(update={"min_magnification": ratio * 0.999})) is None
    assert (
        rejection_reason(passing(), CUTS.model_copy(update={"min_magnification": ratio * 1.001}))
        == "min_magnification"
    )


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(("depth", "reason"), [(1, "edge_signal_tolerance"), (2, None)])
def test_the_edge_is_equally_wide_on_all_sides(turns, depth, reason):
    image = passing().lens.copy()
    image[depth, 4] = 0.3
    assert rejection_reason(passing(lens=np.rot90(image, turns)), CUTS) == reason
    assert rejection_reason(passing(lens=np.rot90(image, turns)), CUTS.model_copy(update={"edge": 0})) is None


def test_other_faults_are_named():
    blank = passing(source=np.zeros((6, 6)))
    assert rejection_reason(blank, CUTS) == "min_source_signal_pixels"
    assert rejection_reason(blank, Selection(min_source_signal_pixels=0)) == "min_magnification"
    assert rejection_reason(passing(kappa=np.full((8, 8), 0.99)), CUTS) == "min_kappa"
    assert rejection_reason(passing(psf=np.full((3, 3), np.nan)), CUTS) == "not_finite"


def test_censais_lenses_are_judged_as_censai_judges_them(data):
    faults = [
        rejection_reason(each, Selection(min_source_signal_pixels=10))
        for each in read_dataset(data / "censai/lenses")
    ]
    assert [number for number, reason in enumerate(faults) if reason] == [4, 5, 6, 12]
