"""Arcs painted on real galaxies."""

import csv
import gzip
import json
import shutil
from collections import Counter
from dataclasses import replace

import galsim
import numpy as np
import pytest
from astropy import units
from astropy.cosmology import Planck18
from astropy.table import Table
from pyarrow import parquet
from scipy import ndimage

from lensmill import LensmillError, Simulator, read_dataset, regenerate
from lensmill.physics import scaling
from lensmill.recipe.loading import load_recipe
from tests import scenes
from tests.real_files import NOISE, galaxy, simulator, sky, star, unposed, wcs, write_fits
from tests.support import manifest, shards

EXACT = dict.fromkeys(("angle_offset", "axis_ratio_offset", "centre_offset"), 0)
ROWS = [("007", 0.3, 250), ("12", 0.5, 300), ("a b", 0.7, 280), ("40", 0.4, 220)]


@pytest.fixture
def hosts(tmp_path):
    """Four hosts. In electrons a second, each has a flux of 100 in b and 300 in r."""
    for number, (name, _, _) in enumerate(ROWS):
        b, r = (galaxy(flux=flux) + sky((56, 56), 2 * number + n) for n, flux in enumerate((100, 300)))
        write_fits(tmp_path / f"host_{name}.fits", B=b, R=r, B_PSF=star(), R_PSF=star(19))
    lines = ["name,z,sigma", *(",".join(map(str, row)) for row in ROWS)]
    (tmp_path / "hosts.csv").write_text("\n".join(lines))
    return {
        "catalogue": str(tmp_path / "hosts.csv"),
        "redshift": "z",
        "velocity_dispersion": "sigma",
        "image": {"path": str(tmp_path / "host_{name}.fits"), "key": "{band}"},
        "psf": {"key": "{band}_PSF"},
    }


def examples(survey, count=24, **keys):
    found = simulator(survey, count=count, **keys)
    return list(map(found.example, range(count)))


def moments(plane):
    found = galsim.Image(np.ascontiguousarray(plane), scale=1).FindAdaptiveMom()
    centre = found.moments_centroid - galsim.PositionD(*[(len(plane) + 1) / 2] * 2)
    return 0.1 * complex(centre.x, centre.y), found.observed_shape


def test_the_mass_follows_the_light_in_every_pose(hosts):
    found = examples({"hosts": hosts | EXACT, "arc_flux": 0}, 48)
    assert len({(each.truth["host_turns"], each.truth["host_mirrored"]) for each in found}) == 8
    for _, record, truth, _ in found:
        _, z, sigma = next(row for row in ROWS if row[0] == truth["host_id"])
        ratio = float(1 - Planck18.comoving_distance(z) / Planck18.comoving_distance(1.5))
        assert truth["theta_e"] == pytest.approx(
            4 * np.pi * (sigma / 299792.458) ** 2 * ratio * 206265, rel=1e-3
        )
        assert complex(truth["mass_x"], truth["mass_y"]) == pytest.approx(
            moments(record.image[..., 0])[0], abs=2e-3
        )
        is_flipped = truth["host_mirrored"]
        assert truth["mass_angle"] == pytest.approx(
            (30 - 90 * truth["host_turns"]) * (1 - 2 * is_flipped) % 180, abs=2
        )
        assert truth["mass_axis_ratio"] == pytest.approx(0.6, abs=0.02) and truth["z_lens"] == pytest.approx(
            z
        )
        assert record.lens_magnitude == pytest.approx([20, 26 - 2.5 * np.log10(300)], abs=0.03)
        assert record.extras["object id"] == (truth["host_id"].encode(),)


def test_arcs_go_through_the_hosts_psf_as_it_is_turned(hosts):
    found = simulator({"hosts": hosts, "store": ["arcs"], "supersampling": 1})
    sharp = simulator(
        {"store": ["arcs"], "supersampling": 1, "every_band": {"psf": {"kind": "gaussian", "fwhm": 1e-3}}}
    )
    for scene, record, truth, _ in map(found.example, range(8)):
        psf = star(11)
        np.testing.assert_allclose(unposed(record.psf, truth)[..., 0], psf / psf.sum(), atol=1e-6)
        unblurred = sharp.render(replace(scene, conditions=sharp.scene(0).conditions)).arcs[..., 0]
        difference = ndimage.convolve(unblurred, record.psf[..., 0]) - record.arcs[..., 0]
        assert abs(difference)[5:-5, 5:-5].max() < 1e-4 * record.arcs.max()
        assert found.render(scene) == record


def test_a_negative_is_the_host_and_arcs_add_only_their_own_noise(hosts):
    survey = {"hosts": hosts, "negatives": {}, "store": ["arcs"], "source": {"magnitude": 21}}
    pulls = []
    for _, record, truth, _ in examples(survey):
        number = [row[0] for row in ROWS].index(truth["host_id"])
        own = (galaxy() + sky((56, 56), 2 * number))[4:-4, 4:-4]
        added, arcs = unposed(record.image, truth)[..., 0] - own, unposed(record.arcs, truth)[..., 0]
        assert truth["foreground"] == "alone" and "lens_radius" not in truth
        assert np.median(record.variance[..., 0] - record.arcs[..., 0] / 2000) == pytest.approx(
            NOISE**2, rel=0.15
        )
        if record.is_lens:
            pulls += ((added - arcs) / np.sqrt(abs(arcs) / 2000 + 1e-30))[arcs > 0.01].tolist()
        else:
            assert not added.any()
    assert np.std(pulls) == pytest.approx(1, abs=0.03)


def test_the_observed_variance_is_a_function_of_the_image(hosts):
    for _, record, _, _ in examples({"hosts": hosts, "variance": "observed", "source": {"magnitude": 21}}, 3):
        assert np.ptp(record.variance[..., 0] - np.maximum(record.image[..., 0], 0) / 2000) < 0.01 * NOISE**2


def test_what_the_recipe_sets_is_not_taken_from_the_host(hosts):
    kappa = {"kind": "power_law", "theta_e": 0.9, "angle": {"uniform": [0, 180]}}
    recipe = load_recipe(scenes.recipe({"hosts": hosts | EXACT, "lens_offset": 0}, kappa=kappa, splits=None))
    for each in (recipe, recipe.as_json()):
        rows = list(map(Simulator(each).truth, range(20)))
        assert {
            (row["theta_e"], row["mass_x"], row["mass_axis_ratio"] == row["host_axis_ratio"]) for row in rows
        } == {(0.9, 0, True)}
        assert np.std([np.cos(np.radians(2 * (row["mass_angle"] - row["host_angle"]))) for row in rows]) > 0.4


def test_a_map_is_centred_on_its_host_and_scaled_to_it(hosts):
    for _, _, truth, _ in examples(
        {"hosts": hosts | EXACT, "shear": 0}, 4, kappa={"kind": "synthetic", "count": 2}
    ):
        assert (truth["mass_x"], truth["mass_y"]) == pytest.approx(
            (truth["host_x"], truth["host_y"]), abs=1e-6
        )
        assert 0.6 < truth["theta_e"] == pytest.approx(truth["effective_einstein_radius"], rel=0.02)


@pytest.mark.parametrize("dispersion", [50, 90, 200, 250, 400])
def test_the_brightness_relation_is_inverted(dispersion):
    assert scaling.early_type_dispersion(scaling.early_type_magnitude(dispersion, 0.6), 0.6) == pytest.approx(
        dispersion
    )


@pytest.mark.parametrize("suffix", ["fits", "parquet", "ecsv", "vot", "tsv", "txt", "csv.gz"])
def test_any_table_gives_the_same_examples(hosts, tmp_path, suffix):
    table = Table(rows=ROWS, names=["name", "z", "sigma"])
    if suffix in ("fits", "ecsv", "vot", "parquet"):
        table["sigma"] = table["sigma"] * 1000.0 * units.m / units.s
    formats = {"vot": "votable", "tsv": "ascii.tab", "txt": "ascii.commented_header"}
    table.write(path := tmp_path / f"table.{suffix}", format=(formats | {"csv.gz": "csv"}).get(suffix))
    if suffix == "csv.gz":
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert list(simulator({"hosts": hosts | {"catalogue": path}}, count=6)) == list(
        simulator({"hosts": hosts}, count=6)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Name;Z;SIGMA\r\n007;0,3;250\r\n;;\r\n", "utf-8-sig"),
        ("# made by hand, today\n\nname, z, sigma,\n 007 , 0.3, 250,\n", "utf-16"),
        ("# name,z,sigma\n007,3e-1,250\n", "utf-8"),
        ("name;z;sigma\n007;0,3;250,0\n# end\n", "utf-8"),
        ("Red galaxies,,\nname\tz\tsigma\n007\t0.3\t250\n# end", "utf-8"),
        ("# one, two, three\nname,z,sigma\n007,0.3,250", "utf-8"),
    ],
)
def test_a_table_as_people_save_it(hosts, tmp_path, text, encoding):
    (tmp_path / "hosts.csv").write_bytes(text.encode(encoding))
    truth = simulator({"hosts": hosts}).truth(0)
    assert (truth["host_id"], truth["z_lens"], truth["velocity_dispersion"]) == ("007", 0.3, 250)


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("name,z,sigma\n12,0.3,250\n13,0.3,250", {}, r"host_13\.fits: no such file, though row 2 .*skip_bad"),
        ("name,z,sigma\n12,high,250", {}, "row 1: z should be a number, not 'high'"),
        ("name,z,sigma\n12,0.3,250000", {}, "row 1: sigma is 250000, and a velocity dispersion is at most"),
        ("name,z,sigma\n12,0,3,250", {}, "line 2: it has 4 cells, and the header has 3"),
        ("name,z,sigmas\n12,0.3,250", {}, "no column 'sigma'; did you mean 'sigmas'"),
        ("name,z,sigma\n", {}, "has no rows"),
        ("name,z,sigma\n12,0.3,250\n#N/A,0.3,250", {}, "line 3: may be a comment or a row"),
        ("id,name,z,sigma\n1,12,0.3,250\n1,40,0.3,250", {}, "id has 1 ids in 2 rows.*set id to it"),
        ("id,name,z,sigma\n1.23765E+18,12,0.3,250", {}, "has lost digits"),
        ("id,name,z,sigma\n1,12,0.3,250\n2,12,0.3,250", {}, "several objects name it"),
        ("name,z,sigma\n12,0.3,250", {"psf": {"key": "B_PSF"}}, "list a psf.key for each band"),
        ("name,z,sigma\n12,0.3,250", {"find": {}}, "find takes the place of a catalogue"),
    ],
)
def test_a_mistake_is_named(hosts, tmp_path, text, keys, cause):
    (tmp_path / "hosts.csv").write_text(text)
    with pytest.raises(LensmillError, match=cause):
        simulator({"hosts": hosts | keys})[0]


@pytest.mark.filterwarnings("ignore:hosts")
def test_a_run_keeps_each_host_in_one_split_and_counts_what_it_leaves_out(hosts, tmp_path, lensmill):
    write_fits(tmp_path / "host_empty.fits", B=sky((56, 56)), R=sky((56, 56), 1), B_PSF=star(), R_PSF=star())
    (tmp_path / "host_cut.fits").write_bytes((tmp_path / "host_12.fits").read_bytes()[:9000])
    with open(hosts["catalogue"], "a") as table:
        table.write("\ngone,0.3,200\nempty,0.3,200\ncut,0.3,200\nz,-99,200\nv,0.4,")
    for name in "zv":
        shutil.copy(tmp_path / "host_40.fits", tmp_path / f"host_{name}.fits")
    np.save(tmp_path / "stars.npy", [[star(50) * 30] * 2] * 6 + sky((6, 2, 50, 50)))
    pools = {
        name: {"image": {"path": "stars.npy"}, "weight": weight} for name, weight in (("star", 2), ("=x", 1))
    }
    survey = {"hosts": hosts | {"skip_bad": True, "negatives": pools}, "negatives": {"share": 0.8}}
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(json.dumps(scenes.recipe(survey, splits={"train": 0.5, "val": 0.5})))
    printed = lensmill("run", recipe, "--output_dir", out := tmp_path / "out")
    assert (
        "1 of 9 rows have no velocity_dispersion" in printed
        and "such as " + str(tmp_path / "host_cut") in printed
    )
    assert "Warning: hosts.negatives.star: of these and the hosts only one has a psf" in printed
    for reason in ("missing_file", "nothing_in_the_middle", "bad_file", "no_redshift"):
        assert f"1  {reason}" in printed
    train, val = (parquet.read_table(out / name / "truth.parquet").to_pylist() for name in ("train", "val"))
    assert Counter(row["class"] for row in train) == {"lens": 4, "lens_galaxy": 4, "star": 8, "=x": 4}
    used = [{row["object_id"] for row in rows} for rows in (train, val)]
    assert used[0].isdisjoint(used[1]) and {row["host_id"] for row in train + val} <= {
        None,
        "v",
        *(r[0] for r in ROWS),
    }
    assert (
        regenerate(out / "val", 7) == list(read_dataset(out / "val"))[7] == Simulator(recipe, split="val")[7]
    )
    assert "Warning" not in lensmill("report", out) and "Different hosts" in (out / "report.html").read_text()

    before = shards(out / "train")
    write_fits(tmp_path / "host_12.fits", B=galaxy(), R=galaxy(), B_PSF=star(), R_PSF=star())
    assert "host_{name}.fits" in lensmill("run", recipe, "--output_dir", out, status=2)
    lensmill("run", recipe, "--output_dir", out, "--overwrite")
    assert manifest(out / "train")["count"] == 20 and len(shards(out / "train")) == len(before)


def test_hosts_are_found_in_a_mosaic(tmp_path):
    mosaic, grid = sky((200, 260)), wcs()
    placed = {
        (50, 40): galaxy(flux=200),
        (150, 143): galaxy(flux=60),
        (200, 60): 200 * star(56),
        (96, 120): galaxy(flux=8),
    }
    for (x, y), stamp in placed.items():
        mosaic[y - 28 : y + 28, x - 28 : x + 28] += stamp
    for band in "br":
        write_fits(tmp_path / f"m_{band}.fits", SCI=(mosaic, grid.to_header()), PSF=star())
    hosts = {"image": {"path": tmp_path / "m_{band}.fits"}, "psf": {"key": "PSF"}, "find": {"faintest": 22}}
    rows = [each.truth for each in examples({"hosts": hosts}, 12)]
    found = {tuple(np.round(grid.world_to_pixel_values(row["ra"], row["dec"]))) for row in rows}
    assert found == {(52, 38), (152, 141)} and max(abs(row["host_x"]) for row in rows) < 0.06


def test_the_des_galaxies_have_their_catalogues_magnitudes_and_radii(data):
    with open(data / "des_hosts/sim.csv") as table:
        listed = {int(row["lens_id"]): row for row in csv.DictReader(table)}
    recipe = load_recipe(data.parent / "recipes/hosts.yaml", count=60, splits=None).as_json()
    recipe["galaxies"] = {"kind": "sersic"}
    with pytest.warns(UserWarning, match="read as the band g, and its header names the filter 'i DECam"):
        rows = list(map(Simulator(recipe).truth, range(60)))
    assert {row["host_id"] for row in rows} == set(listed)
    for row in rows:
        own = listed[row["host_id"]]
        assert row["lens_magnitude_r"] == pytest.approx(float(own["lens_mag_r"]), abs=0.15)
        assert row["theta_e"] == pytest.approx(float(own["Theta_E"]), rel=0.35)

    recipe["survey"]["hosts"]["velocity_dispersion"] = None
    with pytest.warns(UserWarning, match="filter"):
        rows = list(map(Simulator(recipe).truth, range(60)))
    ratios = [row["velocity_dispersion"] / float(listed[row["host_id"]]["lens_vdisp_ori"]) for row in rows]
    assert np.median(ratios) == pytest.approx(1, abs=0.2)
