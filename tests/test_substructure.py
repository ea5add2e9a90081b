"""Dark halos' numbers, places and concentrations, against closed forms, Colossus, pyHalo and paltas."""

import numpy as np
import pytest
from astropy.cosmology import Planck18
from colossus.cosmology import cosmology
from colossus.lss import mass_function, peaks
from pyarrow import parquet
from scipy.integrate import quad

from lensmill import LensmillError, Simulator, read_dataset, regenerate
from lensmill.datasets import truth
from lensmill.physics.cosmology import FlatCosmology, Planes
from lensmill.physics.grid import Grid
from lensmill.physics.structure import structure_of
from lensmill.physics.substructure import DarkMatter, LineOfSight, Subhalos, draw_line_of_sight, draw_subhalos
from tests.scenes import analytic

PLANES, H = Planes.at(0.5, 1.5), Planck18.h
AREA = np.pi * (2 / Planck18.arcsec_per_kpc_proper(0.5).value) ** 2


def subhalos(**keys):
    settings, rng = Subhalos.parse({"density": 20, "radius": 2} | keys), np.random.default_rng(0)
    return draw_subhalos(settings, DarkMatter.draw(settings, "Planck18", rng, {}), 1j, PLANES.lens, rng, {})


def line_of_sight(seed=0, half_mode_mass=None, **keys):
    rng = np.random.default_rng(seed)
    matter = DarkMatter.draw(Subhalos.parse({"half_mode_mass": half_mode_mass}), "Planck18", rng, {})
    return draw_line_of_sight(LineOfSight.parse(keys), matter, 0, PLANES, rng, {})


def assert_poisson(found, expected):
    assert abs(found - expected) < 3 * expected**0.5


def test_subhalos_follow_their_mass_function():
    halos = subhalos(slope=1.8, max_mass=1e11)
    for mass in (1e8, 1e9, 1e10):
        assert_poisson(
            np.greater(halos.mass, mass).sum(), 20 * AREA / 0.8 * ((mass / 1e8) ** -0.8 - 1000**-0.8)
        )
    assert np.mean(np.hypot(halos.x, np.subtract(halos.y, 1)) < 1) == pytest.approx(0.25, abs=0.015)


def test_warm_dark_matter_thins_the_light_halos_and_spreads_the_rest():
    halos = subhalos(half_mode_mass=3e8, concentration=15)
    for low, high in ((1, 2), (2, 10), (10, 100)):
        expected = 20 * AREA * quad(lambda m: m**-1.9 * (1 + 3 / m) ** -1.3, low, high)[0]
        assert_poisson(np.histogram(halos.mass, [low * 1e8, high * 1e8])[0].item(), expected)
    np.testing.assert_allclose(halos.concentration, 15 * (1 + 1.8e10 / np.array(halos.mass)) ** -0.17)


def test_concentrations_follow_the_peak_heights_of_colossus():
    cosmology.setCosmology("planck18", persistence="")
    halos = subhalos(mass_concentration={"normalisation": 18, "mass_slope": 0.8, "scatter": 0.1})
    heights = peaks.peakHeight(np.array(halos.mass) * H, 0.5) / peaks.peakHeight(1e8 * H, 0)
    residuals = np.log10(halos.concentration / (18 * 1.5**-0.25 * heights**-0.8))
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 0.1), abs=0.003)


@pytest.mark.parametrize("z", [0.1, 1.2])
def test_the_mass_function_is_sheth_and_tormens(z):
    cosmology.setCosmology("planck18", persistence="")
    masses = np.geomspace(1e6, 1e13, 8)
    expected = mass_function.massFunction(masses * H, z, model="sheth99", q_out="dndlnM") * H**3
    np.testing.assert_allclose(structure_of("Planck18").mass_function(masses, z), expected, rtol=0.03)
    plain = structure_of(FlatCosmology(H0=67.66, Om0=0.3111))
    np.testing.assert_allclose(plain.mass_function(masses, z), expected, rtol=0.03)


def test_the_line_of_sight_has_the_halos_of_pyhalo_and_paltas():
    """From 1e7 to 1e10 suns in a cone of 8″, for redshifts of 0.5 and 1.5, without a two-halo term.

    pyHalo 1.2.2 drew 178 in front of the lens, on average over 40 lenses. Its cone differs behind the lens.
    paltas 0.2.0 drew 624 in the whole cone, over 10 lenses.
    """
    planes = line_of_sight(min_mass=1e7, amplitude=25, planes=200)
    assert sum(len(each.x) for each in planes if each.z < 0.5) / 25 == pytest.approx(178, rel=0.05)
    assert sum(len(each.x) for each in planes) / 25 == pytest.approx(624, rel=0.05)
    assert max(np.hypot(planes[-1].x, planes[-1].y)) < 0.81 < 3.9 < max(np.hypot(planes[80].x, planes[80].y))


@pytest.mark.parametrize("half_mode_mass", [None, 1e9])
def test_the_sheets_offset_the_halos_mean_convergence(half_mode_mass):
    ring, grid = 0.3 * np.exp(2j * np.pi * np.arange(8) / 8), Grid.around(0, 10, 0.1)
    found, sheets = [], []
    for seed in range(30):
        for halos in line_of_sight(seed, half_mode_mass, amplitude=100, planes=4):
            found.append((halos.deflector(grid, Planes.at(halos.z, 1.5))(ring) / ring).real.mean())
            sheets.append(halos.sheet)
    assert abs(sum(found)) < -0.04 * sum(sheets)


def test_dark_halos_move_nothing_else():
    plain = Simulator(analytic()).truth(4)
    row = Simulator(analytic(survey={"subhalos": {"half_mode_mass": 1e7}, "line_of_sight": {}})).truth(4)
    assert all(row[name] == plain[name] for name in ("theta_e", "source_x", "source_magnitude_b", "sky_b"))
    assert row["los_halos"] == len(row["los_z"]) == len(row["los_mass"]) > 30 and len(row["sheet_z"]) == 12
    assert row["half_mode_mass"] == 1e7 and row["magnification"] != plain["magnification"]


@pytest.mark.parametrize("section", ["subhalos", "line_of_sight"])
def test_too_many_halos_are_refused(section):
    with pytest.raises(LensmillError, match=f"survey.{section}: .* too many; raise min_mass"):
        Simulator(analytic(survey={section: {"min_mass": 1e4, "radius": 6}}))[0]


def test_more_planes_than_fit_in_memory_are_refused():
    survey = {"pixels": 1003, "psf_pixels": 21, "supersampling": 2, "line_of_sight": {"planes": 33}}
    with pytest.raises(LensmillError, match="planes: at most 32 fit in memory with 2,048 rays"):
        Simulator(analytic(survey=survey))


def test_long_lists_make_short_row_groups_however_the_rows_were_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(truth, "_GROUP_ENTRIES", 1000)
    rows = [{"example_id": n, "subhalo_x": [n / 3] * (40 * n)} for n in range(12)]
    for size in (3, 12):
        pieces = {start: str(tmp_path / f"{size}_{start}") for start in range(0, 12, size)}
        for start, path in pieces.items():
            truth.write_piece(path, list(map(truth.compact, rows[start : start + size])))
        named = {str(start): path for start, path in pieces.items()}
        truth.join_pieces(named, str(tmp_path / "truth.parquet"), typical=named)
        file = parquet.ParquetFile(tmp_path / "truth.parquet")
        assert [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)] == [8, 3, 1]
        assert file.read(["example_id", "subhalo_x"]).to_pylist() == rows


def test_the_recipe_for_inference_runs(data, lensmill, tmp_path):
    lensmill("run", data.parent / "recipes/inference.yaml", "--count=15", "--output_dir", tmp_path)
    train, test = (list(read_dataset(tmp_path / split)) for split in ("train", "test"))
    densities = [{each.extras["subhalo_density"].item() for each in split} for split in (train, test)]
    assert len(densities[0]) == 12 and list(densities[1]) == pytest.approx([0.1])
    assert not {each.galaxy_id for each in train} & {each.galaxy_id for each in test}
    assert regenerate(tmp_path / "test", 2) == test[2]
    rows = parquet.read_table(tmp_path / "train/truth.parquet").to_pydict()
    assert [each.extras["e1"].item() for each in train] == pytest.approx(rows["e1"]) and min(
        rows["images"]
    ) >= 2
