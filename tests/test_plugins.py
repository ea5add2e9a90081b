"""A user's own masses and lights, and lenstronomy's profiles, in a recipe."""

import json
import sys

import jsonschema
import numpy as np
import pytest

from lensmill import LensmillError, Simulator, read_dataset
from lensmill.recipe.starter import recipe_schema
from tests.scenes import MODELS, analytic, with_plugins
from tests.support import finish, shards, start


@pytest.fixture
def plugged(tmp_path):
    yield with_plugins(tmp_path)
    sys.modules.pop("my_models", None)


def mass_of(tmp_path, **keys):
    return analytic(kappa={"kind": f"{tmp_path}/my_models:Sphere"} | keys)


def test_plug_ins_give_what_the_built_in_models_give(plugged):
    sersic = {"kind": "sersic", "clumps": 0, "sersic_index": 1, "axis_ratio": 0.6, "angle": 20}
    survey = plugged["survey"] | {"lens_light": plugged["survey"]["lens_light"] | {"profile": None}}
    ours = analytic({"theta_e": 1.1, "slope": 2, "axis_ratio": 1, "angle": 0}, survey, galaxies=sersic)
    theirs, built_in = (Simulator(each).example(1) for each in (plugged, ours))
    assert [type(each).__name__ for each in (*theirs.scene.sources[:1], *theirs.scene.lights)] == ["Disk"] * 2
    for name in ("arcs", "variance"):
        one, other = (getattr(each.record, name) for each in (theirs, built_in))
        assert abs(one - other).max() < 0.01 * np.ptp(other)
    assert theirs.truth["image_delay"] == pytest.approx(built_in.truth["image_delay"], abs=1e-3)
    assert (theirs.truth["theta_e"], theirs.truth["source_steepness"]) == (1.1, 1.678)


def test_a_class_itself_may_be_the_kind(plugged):
    sphere = type(Simulator(plugged).scene(0).masses[0])
    assert Simulator(plugged, kappa={"kind": sphere, "theta_e": 1.1})[2] == Simulator(plugged)[2]


def test_a_profile_of_lenstronomy_is_named_by_its_name():
    shape = {"e1": 0.1, "e2": -0.15}
    theirs = Simulator(analytic(kappa={"kind": "EPL", "theta_E": 1, "gamma": 2.2, **shape})).example(0)
    ours = Simulator(analytic({"theta_e": 1, "slope": 2.2, **shape})).example(0)
    for name in ("theta_e", "e1", "e2", "mass_angle", "magnification", "images", "source_x"):
        assert theirs.truth[name] == pytest.approx(ours.truth[name], rel=1e-3)
    assert (theirs.truth["mass_model"], theirs.truth["mass_gamma"]) == ("EPL", 2.2)


def test_a_population_sets_the_radius_of_a_plug_in(plugged, tmp_path):
    for mass in ({"kind": "SIS", "theta_E": 1}, mass_of(tmp_path, theta_e=1)["kappa"]):
        row = Simulator(analytic(survey={"population": {}}, kappa=mass)).truth(0)
        assert row["theta_e"] == row["drawn_einstein_radius"]


def test_workers_get_the_code_without_having_it_on_their_path(plugged, tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps(plugged).replace(f"{tmp_path}/", ""))
    finish(start("run", tmp_path / "recipe.yaml", "--output_dir", tmp_path / "out", "--direct_num_workers=2"))
    assert list(read_dataset(tmp_path / "out")) == list(Simulator(plugged))


def test_a_changed_model_stops_a_resume(plugged, lensmill, tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps(plugged))
    lensmill("run", tmp_path / "recipe.yaml", "--output_dir", tmp_path / "out")
    before = shards(tmp_path / "out")
    (tmp_path / "my_models.py").write_text(MODELS.replace("1.678", "1.7"))
    printed = lensmill(
        "run", tmp_path / "recipe.yaml", "--count=60", "--output_dir", tmp_path / "out", status=2
    )
    assert "my_models.py" in printed and shards(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("theta_e: float", "radius: float", "has no field 'theta_e'"),
        ("class Sphere(CustomMass)", "class Sphere", "must be a subclass of lensmill.scene.CustomMass"),
        ("@dataclass(frozen=True, kw_only=True)\nclass Sphere", "class Sphere", "make it a dataclass"),
        ("def deflection", "def deflexion", "abstract"),
        (
            "self.theta_e / np",
            "self.theta / np",
            r"Sphere.deflection: AttributeError.*my_models.py, line \d+",
        ),
        ("share * x, share * y", "share[:5], share[:5]", "Sphere.deflection: ValueError"),
        ("share * x, share * y", "np.sqrt(x), y", "Sphere.deflection: .*not finite"),
        ("np.exp(", "0 * np.exp(", "Disk.brightness: its sum must be finite and above 0"),
        ("steepness: float =", "e1: float = 0\n    steepness: float =", "not e1 and e2"),
        ("import numpy as np", "import numpy as", "SyntaxError"),
    ],
)
def test_a_faulty_plug_in_is_explained(plugged, tmp_path, old, new, message):
    assert old in MODELS
    (tmp_path / "my_models.py").write_text(MODELS.replace(old, new))
    with pytest.raises(LensmillError, match=message):
        Simulator(plugged)[0]


@pytest.mark.parametrize(
    ("mass", "message"),
    [
        ({"kind": "SIEE"}, "lenstronomy has no profile 'SIEE'; did you mean 'SIE'"),
        ({"kind": "SIS", "theta_e": 1}, "SIS has no parameter 'theta_e'; did you mean 'theta_E'"),
        ({"kind": "SIE", "theta_E": 1}, "e1"),
        ({"kind": "nowhere:Sphere"}, "there is no module nowhere"),
    ],
)
def test_a_mistaken_name_is_explained(mass, message):
    with pytest.raises(LensmillError, match=message):
        Simulator(analytic(kappa=mass))[0]


def test_the_schema_takes_plug_ins(plugged):
    plugged["survey"]["masses"] = {"dwarf": {"mass": {"kind": "SIS", "theta_E": {"choice": [0.1, 0.2]}}}}
    jsonschema.validate(plugged, recipe_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(plugged | {"kappa": {"kind": "sphere"}}, recipe_schema())


def test_surroundings_do_not_move_a_profiles_own_centre():
    mass, survey = {"kind": "SIS", "theta_E": 1, "center_x": 0.3}, {"lens_x": 0.1, "lens_y": 0}
    row = Simulator(analytic(survey=survey | {"environment": {"groups": 0}}, kappa=mass)).truth(0)
    assert row["mass_x"] == pytest.approx(0.4)


def test_a_group_needs_a_mass_with_an_einstein_radius():
    mass = {"kind": "NFW", "Rs": 3, "alpha_Rs": 2}
    with pytest.raises(LensmillError, match="set groups to 0"):
        Simulator(analytic(survey={"environment": {}}, kappa=mass))[0]


def test_a_plug_ins_fields_reach_it_and_the_truth_as_they_are_meant(plugged, tmp_path):
    fields = "theta_e: float\n    order: int\n    e1: float = 0.0\n    e2: float = 0.25"
    (tmp_path / "my_models.py").write_text(MODELS.replace("theta_e: float", fields))
    plugged["kappa"]["order"] = {"choice": [3, 4]}
    example = Simulator(plugged).example(0)
    assert type(example.scene.masses[0].order) is int and example.truth["light_steepness"] == 1.678
    assert [example.truth[name] for name in ("mass_axis_ratio", "mass_angle")] == pytest.approx([0.6, 45])
    for keys, message in (({"order": 3.5}, "order is an int"), ({"x": 1}, "lensmill sets x")):
        with pytest.raises(LensmillError, match=message):
            Simulator(plugged, kappa=plugged["kappa"] | keys)[0]
