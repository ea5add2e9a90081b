"""`Simulator`, scenes, `lens_pair` and `show`: lenses in Python, without Beam."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from lenstronomy.Cosmo.lens_cosmo import LensCosmo
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.SimulationAPI.sim_api import SimAPI
from pyarrow import parquet
from scipy import stats

import lensmill
from beam_pipelines.lenses import make_lenses
from lensmill import Galaxy, LensmillError, Simulator, lens_pair, load, read_dataset, show
from lensmill.physics.cosmology import Planes
from lensmill.physics.grid import Grid
from lensmill.physics.noise import to_poisson
from lensmill.scene import ConvergenceMap, IdealisedConditions, PowerLaw, PseudoJaffe, Sersic
from tests import reference, scenes
from tests.released import distributions
from tests.support import TINY, halo, kappa_map, manifest, pipeline
from transforms import LensPairs, WriteDataset

EVERYTHING = {
    "negatives": {},
    "subhalos": {"min_mass": 1e9},
    "field_galaxies": {},
    "store": ["arcs", "source"],
}
MASSES = [scenes.RECIPE["kappa"], {"kind": "pseudo_jaffe"}, *TINY["kappa"]]
RECIPES = {"lens": TINY, "survey": scenes.recipe(EVERYTHING, kappa=MASSES, selection={"min_images": 2})}
DARK = [band | {"sky": 99, "read_noise": 0} for band in scenes.BANDS]


@pytest.mark.parametrize("kind", RECIPES)
def test_a_simulator_gives_what_a_run_writes(lensmill, tmp_path, kind):
    (tmp_path / "recipe.yaml").write_text(json.dumps(RECIPES[kind]))
    lensmill("run", tmp_path / "recipe.yaml", "--count=50", "--output_dir", tmp_path / "out")
    for split in ("train", "val"):
        simulator = Simulator(tmp_path / "recipe.yaml", split=split, count=50)
        assert list(simulator) == list(read_dataset(tmp_path / "out" / split))
        for index, row in enumerate(
            parquet.read_table(tmp_path / "out" / split / "truth.parquet").to_pylist()
        ):
            known = {name: value for name, value in row.items() if value is not None}
            own = {name: value for name, value in simulator.truth(index).items() if value is not None}
            assert own | {"shard": row["shard"], "position": row["position"]} == known
    assert len(simulator) == 5 and simulator[-1] == simulator[4] == pickle.loads(pickle.dumps(simulator))[4]
    with pytest.raises(IndexError, match="there are 5 examples"):
        simulator[5]


@pytest.mark.parametrize("kind", RECIPES)
def test_an_unchanged_scene_renders_to_its_record_and_is_its_truth(kind):
    simulator = Simulator(RECIPES[kind])
    for scene, record, truth, _ in map(simulator.example, range(24)):
        assert simulator.render(pickle.loads(pickle.dumps(scene))) == record
        assert scene.truth().items() <= truth.items()


def test_a_changed_scene_changes_its_image_and_its_truth():
    simulator = Simulator(scenes.recipe({"store": ["arcs", "kappa"], "shear": 0}))
    ring = Sersic(radius=0.04, index=1, magnitudes={"b": 23, "r": 22}, x=0.3, y=-0.1)
    scene = replace(
        simulator.scene(0), masses=[PowerLaw(theta_e=1.5, x=0.3, y=-0.1)], sources=[ring], lights=[]
    )
    record, (y, x) = simulator.render(scene), (np.mgrid[:48, :48] - 23.5) * 0.1
    assert np.average(np.hypot(x - 0.3, y + 0.1), weights=record.arcs[..., 0]) == pytest.approx(1.5, abs=0.02)
    assert (record.theta_e, record.source_x, list(record.source_magnitude)) == (1.5, 0.3, [23, 22])
    assert scene.truth()["theta_e"] == 1.5 and "sersic_index" not in scene.truth()
    twice = simulator.render(replace(scene, sources=[ring, ring]))
    np.testing.assert_allclose(twice.arcs, 2 * record.arcs, atol=1e-6)
    assert twice.source_magnitude == pytest.approx(record.source_magnitude - 0.7526, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("survey", {"z_source": 0.1}, "must be above z_lens"),
        (
            "survey",
            {"lights": [Sersic(radius=1, index=1, magnitudes={"b": 20})]},
            "no magnitude in the band 'r'",
        ),
        ("survey", {"cosmology": "planck"}, "a cosmology is one of Planck18"),
        ("lens", {"masses": [PowerLaw(theta_e=1)]}, "needs a recipe with `survey`"),
    ],
)
def test_a_scene_that_cannot_be_is_explained(kind, changes, message):
    simulator = Simulator(RECIPES[kind])
    with pytest.raises(LensmillError, match=message):
        simulator.render(replace(simulator.scene(0), **changes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PowerLaw(theta_e=1, axis_ratio=2), "axis_ratio must be a finite number from 0.01 to 1"),
        (lambda: PseudoJaffe(theta_e=1, core_radius=0.1, cut_radius=np.inf), "cut_radius must be a finite"),
        (lambda: Sersic(radius=-1, index=1, magnitudes={}), "radius must be a finite number above 0"),
        (
            lambda: ConvergenceMap(map=kappa_map(), effective_einstein_radius=1, censai_einstein_radius=1),
            "to None",
        ),
        (lambda: Simulator(TINY, selection={"min_flux_magnification": 3}), "which is another quantity"),
    ],
)
def test_a_part_that_cannot_be_is_explained(make, message):
    with pytest.raises(LensmillError, match=message):
        make()


def test_an_added_light_is_a_neighbour_and_stale_notes_become_null():
    scene = Simulator(scenes.recipe({"field_galaxies": {"density": 900}})).scene(0)
    before, extra = scene.truth(), Sersic(radius=0.3, index=1, magnitudes={"b": 18, "r": 18}, x=2)
    after = replace(scene, lights=[*scene.lights[:-1], extra], cosmology={"H0": 67.66, "Om0": 0.31}).truth()
    assert after["lens_magnitude_b"] == before["lens_magnitude_b"] and after["neighbour_x"] == [2]
    assert after["field_z"] == [None] * len(after["field_x"]) != before["field_z"]


def test_an_idealised_scene_without_blur_or_noise_is_the_lensed_source():
    simulator = Simulator(TINY)
    sharp, nearly = (
        simulator.render(
            replace(simulator.scene(0), conditions=IdealisedConditions(psf_fwhm=fwhm, noise_rms=0))
        )
        for fwhm in (0, 0.01)
    )
    assert sharp.lens.max() > 0.5 and np.array_equal(sharp.lens, nearly.lens)


def test_a_split_that_is_not_there():
    with pytest.raises(LensmillError, match="no 'vall'; did you mean 'val'"):
        Simulator(TINY, split="vall")


def test_subhalos_change_neither_the_source_nor_the_noise():
    survey = {"field_galaxies": {}, "negatives": {"share": 0}, "store": ["arcs"]}
    smooth, lumpy = (
        Simulator(scenes.recipe(survey | more)) for more in ({}, {"subhalos": {"density": 0.03}})
    )
    for (one, first, *_), (other, second, *_) in ((smooth.example(n), lumpy.example(n)) for n in range(4)):
        assert len(other.masses) > 2 and (one.sources, one.conditions) == (other.sources, other.conditions)
        assert not np.array_equal(first.arcs, second.arcs)
        change = (second.image - second.arcs - first.image + first.arcs) / np.sqrt(first.variance)
        assert change.std() < 0.1


@pytest.mark.parametrize("mean", [0, 0.3, 7, 31.9, 32, 500, 1e5])
def test_shot_noise_is_scipys_poisson_quantile(mean):
    deviates = np.linspace(-5, 5, 4001, dtype="f4")
    expected = stats.poisson.ppf(stats.norm.cdf(deviates.astype(float)), mean)
    to_poisson(deviates, np.full(4001, float(mean)))
    misses = np.rint(deviates.astype(float) + mean) - expected
    assert np.abs(misses).max() <= 1 and np.mean(misses != 0) < 0.006


@pytest.mark.parametrize("ratio", [1, 0.55])
def test_the_pseudo_jaffe_is_lenstronomys(ratio):
    mass = PseudoJaffe(
        theta_e=1.2, core_radius=0.05, cut_radius=3, axis_ratio=ratio, angle=25, x=0.13, y=-0.31
    )
    grid, planes = Grid.around(0.1j, 60, 0.08), Planes.at(0.5, 2)
    mass.add_deflection(alpha := np.zeros((2, 60, 60), "f4"), grid, planes)
    names, values = zip(*mass.lenstronomy(planes), strict=True)
    if ratio == 1:  # Its own profile is round. The strength is what gives the Einstein radius.
        names, values = ["PJAFFE"], [{"sigma0": 1, "Ra": 0.05, "Rs": 3}]
        sigma0 = 1.2 / LensModel(names).alpha(1.2, 0, values)[0]
        values = [values[0] | {"sigma0": sigma0, "center_x": 0.13, "center_y": -0.31}]
    places = grid.positions().ravel()
    expected = LensModel(list(names)).alpha(places.real, places.imag, list(values))
    np.testing.assert_allclose(alpha.reshape(2, -1) * 0.08, expected, atol=2e-5)


def test_a_survey_scene_renders_in_lenstronomy():
    survey = {
        "bands": DARK,
        "supersampling": 3,
        "subhalos": {"min_mass": 1e9, "density": 0.02},
        "lens_offset": 0.2,
    }
    survey |= {
        "lens_light": {"sersic_index": 1.5, "magnitude": 21},
        "negatives": {"share": 0, "alone": 0},
        "field_galaxies": {"density": 400},
    }
    simulator, seen = (
        Simulator(
            scenes.recipe(survey | {"source": {"magnitude": 22, "half_light_radius": 2.5}}, kappa=MASSES)
        ),
        set(),
    )
    camera = {
        "pixel_scale": 0.1,
        "exposure_time": 1,
        "magnitude_zero_point": 26,
        "background_noise": 1,
        "data_count_unit": "e-",
    }
    camera |= {"psf_type": "GAUSSIAN", "seeing": 0.25}
    for scene, record, truth, _ in map(simulator.example, range(10)):
        models, values = scene.to_lenstronomy("r")
        api = SimAPI(48, camera, models)
        lens_light, source, _ = api.magnitude2amplitude(
            values["kwargs_lens_light_mag"], values["kwargs_source_mag"]
        )
        numerics = {"supersampling_factor": 5, "supersampling_convolution": True}
        expected = api.image_model_class(numerics).image(values["kwargs_lens"], source, lens_light)
        # lenstronomy scatters no light in from beyond the edge.
        assert (
            np.abs(scenes.noiseless(record, 0)[..., 1] - expected)[4:-4, 4:-4].max() < 0.02 * expected.max()
        )
        seen |= {*models["lens_model_list"], truth["foreground"]}
    assert seen >= {"EPL", "NIE", "INTERPOL", "SHEAR", "TNFW", "spiral", "ring", "neighbours"}


def test_a_recipe_sets_the_cosmology():
    kappa, cosmology = {"kind": "power_law", "velocity_dispersion": 250}, {"H0": 50, "Om0": 0.9}
    truth = Simulator(scenes.recipe(kappa=kappa, cosmology=cosmology)).truth(0)
    theirs = FlatLambdaCDM(**cosmology)
    assert truth["theta_e"] == pytest.approx(LensCosmo(0.5, 1.5, theirs).sis_sigma_v2theta_E(250), rel=1e-5)
    scale = theirs.arcsec_per_kpc_proper(0.5).value
    assert truth["lens_radius"] == pytest.approx(truth["lens_radius_kpc"] * scale, rel=1e-5)


@pytest.mark.parametrize("kind", RECIPES)
@pytest.mark.parametrize("name", ["effective_einstein_radius", "censai_einstein_radius"])
def test_each_einstein_radius_means_the_same_in_both_renderers(kind, name):
    kappa = {"kind": "synthetic", "count": 2, "pixels": 96, "kappa_fov": 4.8, name: 1.1}
    recipe = (
        TINY | {"observation": {"lens_pixels": 96}} if kind == "lens" else scenes.recipe({"store": ["kappa"]})
    )
    _, record, truth, _ = Simulator(recipe, kappa=kappa, selection=None).example(0)
    censai = np.sqrt(record.kappa[record.kappa > 1].sum() / np.pi) * 4.8 / len(record.kappa)
    assert truth.get(name, censai) == pytest.approx(1.1, rel=0.03)
    with pytest.raises(LensmillError, match="give only one of theta_e"):
        Simulator(recipe, kappa=kappa | {"theta_e": 1})


@pytest.mark.parametrize(("kind", "quantity"), [("lens", "area"), ("survey", "flux")])
def test_each_magnification_has_a_name_of_its_own(kind, quantity):
    cut = f"min_{quantity}_magnification"
    simulator = Simulator(
        RECIPES[kind],
        selection={cut: 12} | ({"edge": 0, "min_source_signal_pixels": 0} if kind == "lens" else {}),
    )
    found = [simulator.truth(index)[f"{quantity}_magnification"] for index in range(8)]
    assert min(filter(None, found)) >= 12
    with pytest.raises(LensmillError, match="another name for"):
        Simulator(RECIPES[kind], selection={cut: 12, "min_magnification": 3})


def test_a_pair_is_used_as_it_is_given(tmp_path):
    stamp, observation = (
        scenes.lopsided_galaxy().image,
        {"lens_pixels": 24, "psf_cutout_size": 5, "noise_rms": 0},
    )
    lens = lens_pair(stamp, halo(), kappa_fov=6, seed=1, observation=observation)
    np.testing.assert_allclose(lens.source, stamp / stamp.max(), atol=1e-6)
    lensmill.write_examples([lens], lambda each: each, tmp_path)
    assert np.array_equal(lens.kappa, halo())
    assert np.abs(reference.residual(reference.tf_examples(tmp_path, "NONE")[0], "standard")).max() < 1e-5
    survey = scenes.SURVEY | {"z_lens": 0.9, "pixel_scale": 0.25, "pixels": 24, "store": ["kappa"]}
    seen = lens_pair(Galaxy(image=stamp), kappa_map(z_lens=0.3, z_source=1), survey=survey)
    assert seen.kappa[4:-4, 4:-4].sum() == pytest.approx(halo()[4:-4, 4:-4].sum(), rel=0.03)
    assert np.argmax(seen.kappa) == np.argmax(halo())
    with pytest.raises(LensmillError, match="give kappa_fov"):
        lens_pair(stamp, halo())


def test_pairs_in_a_pipeline(tmp_path):
    pairs = [
        (replace(scenes.lopsided_galaxy(), galaxy_id=g), kappa_map(k)) for g in range(2) for k in range(3)
    ]
    for name, order in (("a", pairs), ("b", pairs[::-1])):
        with pipeline() as p:
            lenses = p | beam.Create(order) | LensPairs(seed=1, observation=TINY["observation"])
            lenses | WriteDataset(tmp_path / name)
    lenses = set(read_dataset(tmp_path / "a"))
    assert lenses == set(read_dataset(tmp_path / "b")) and len({each.fwhm for each in lenses}) == 6
    assert all(np.array_equal(each.kappa, halo(seed=each.kappa_id)) for each in lenses)
    assert manifest(tmp_path / "a")["steps"][0]["LensPairs"]["seed"] == 1


@pytest.mark.parametrize("kind", RECIPES)
def test_loaders_give_a_simulators_records_as_they_give_a_runs(tmp_path, kind):
    simulator = Simulator(RECIPES[kind], count=10)
    lensmill.write_examples(simulator, lambda each: each, tmp_path)
    np.testing.assert_equal(list(load.numpy_records(simulator)), list(load.numpy_records(tmp_path)))
    ours, theirs = (
        list(load.tf_dataset(each, batch_size=4).as_numpy_iterator()) for each in (simulator, tmp_path)
    )
    np.testing.assert_equal(ours, theirs)


def test_hosts_and_threads_share_a_shuffled_pass_without_repeats(monkeypatch):
    monkeypatch.setattr("lensmill.load.simulated._STRETCH", 4)
    simulator, options = Simulator(TINY, count=70), {"features": ["example id"], "shuffle": 1, "seed": 2}

    def ids(examples):
        return [int(each["example id"]) for each in examples]

    hosts = [ids(load.numpy_records(simulator, num_hosts=3, host=host, **options)) for host in range(3)]
    assert sorted(sum(hosts, [])) == list(range(63)) and hosts[0] != sorted(hosts[0])  # noqa: RUF017
    passes = ids(load.tf_dataset(simulator, interleave=2, repeat=2, **options))
    assert sorted(passes[:63]) == sorted(passes[63:]) == list(range(63)) and passes[:63] != passes[63:]
    assert len(ids(load.numpy_records(Simulator(TINY, count=10**10), take=3, **options))) == 3


def test_maps_of_two_sizes_make_tensors_of_any_size():
    sets = [TINY["kappa"][0] | {"pixels": pixels} for pixels in (32, 48)]
    examples = load.tf_dataset(Simulator(TINY, kappa=sets), take=12)
    assert {len(each["kappa"]) for each in examples} == {32, 48}


def test_a_simulator_needs_no_beam_and_leaves_no_file(tmp_path):
    code = f"import sys, lensmill; lensmill.Simulator({TINY})[0]; assert 'apache_beam' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", f"import tempfile; tempfile.tempdir = '{tmp_path}'; {code}"], check=True
    )
    assert not list(tmp_path.iterdir())


def test_records_show_themselves():
    lenses, images = (list(Simulator(RECIPES[kind], count=6)) for kind in RECIPES)
    assert show(lenses, columns=3).height == 2 * show(lenses[0]).height > 2 * show(images).height
    assert np.asarray(show(images)).std() > 20 and kappa_map()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(LensmillError, match="one kind, not of lens and survey"):
        show(lenses + images)


@pytest.mark.parametrize("run", ["real", "survey"])
def test_the_truth_is_distributed_as_it_was_released(data, run):
    recipe = data.parent / "recipes/real.yaml" if run == "real" else distributions.SURVEY
    simulator = Simulator(recipe, splits=None, count=2000)
    rows = list(map(simulator.truth, range(len(simulator))))
    for row in (row for row in rows if row.get("images") in (3, 5)):
        row["images"] -= 1  # The release did not count a bright central image.
    found = distributions.samples(rows)
    frozen = {
        name: each
        for name, each in json.loads(distributions.FROZEN.read_text()).items()
        if name.startswith(run)
    }
    assert len(frozen) > 40
    for name, (count, *points) in frozen.items():
        values = found[name.removeprefix(f"{run}: ")]
        for limit, share in points:
            spread = np.sqrt(max(share * (1 - share), 1e-3) * (1 / count + 1 / len(values)))
            assert abs(distributions.share_up_to(values, limit) - share) < 4.2 * spread, (name, limit)


def test_another_program_runs_the_pipeline_of_a_run(tmp_path):
    for seed in (1, 2):
        with pipeline() as p:
            make_lenses(p, TINY, tmp_path, overwrite=True, seed=seed, count=10)
        assert list(read_dataset(tmp_path / "train")) == list(Simulator(TINY, seed=seed, count=10))
