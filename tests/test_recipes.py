import json

import numpy as np
import pytest
from scipy import stats

from lensmill import LensmillError
from lensmill.datasets.splits import apportion
from lensmill.distributions import Distribution
from lensmill.recipe.loading import built_in_recipes, load_recipe
from tests.support import TINY

TEXT = """\
count: 2e3
galaxies:
  - kind: cosmos
    path: ~/cosmos
    sample: 23.5
    preprocess: yes
kappa: {kind: maps, path: ../maps é}
observation:
  noise_rms: 1e-3
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_recipes_as_people_save_them(tmp_path, monkeypatch, encoding, line_end):
    monkeypatch.setenv("HOME", "/home/someone")
    (tmp_path / "r.yaml").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    found = load_recipe(tmp_path / "r.yaml").as_json()
    galaxies = found["galaxies"][0]
    assert (found["count"], found["observation"]["noise_rms"]) == (2000, 0.001)
    assert (galaxies["path"], galaxies["sample"], galaxies["preprocess"]) == (
        "/home/someone/cosmos",
        "23.5",
        True,
    )
    assert found["kappa"][0]["path"] == str(tmp_path.parent / "maps é")


@pytest.mark.parametrize("count", ["2e6", "2E+6", "2.0e6", "2_000_000", "'2000000'", "2000000.0"])
def test_markers_aliases_and_any_spelling_of_a_number(tmp_path, count):
    sets = "galaxies: &set {kind: synthetic, pixels: 64}\nkappa: [*set, {<<: *set, pixels: 32}]"
    (tmp_path / "r.yaml").write_text(f"---\ncount: {count}\n{sets}\n---\n")
    recipe = load_recipe(tmp_path / "r.yaml")
    assert (recipe.count, [each.pixels for each in recipe.kappa]) == (2_000_000, [64, 32])


@pytest.mark.parametrize("name", built_in_recipes())
def test_the_settings_in_a_manifest_are_a_recipe(name):
    recipe = load_recipe(name)
    assert load_recipe(json.loads(json.dumps(recipe.as_json()))) == recipe


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cuont": 3}, "unknown key 'cuont'; did you mean 'count'"),
        ({"count": 0}, "count: should be greater than or equal to 1, not 0"),
        ({"count": 10**10 + 1}, "count: should be less than or equal to 10000000000"),
        (
            {"kappa": [{"kind": "synthetic", "count": 10**9}]},
            "count: should be less than or equal to 100000000,",
        ),
        ({"kappa": [{"kind": "synthetic", "theta_e": 10**400}]}, "theta_e: give a number"),
        ({"kappa": [{"kind": "maps", "path": "maps\0.npy"}]}, "has a null character"),
        ({"count": True}, "count cannot be true"),
        ({"compression_type": None}, "compression_type: should be 'GZIP', 'ZLIB' or 'NONE'"),
        ({"count": 1}, "too few for 2 splits"),
        ({"splits": {"train": 0.9, "val": 0.2}}, "splits: the fractions must add up to 1, not 1.1"),
        ({"splits": {"../up": 1}}, "cannot name a folder"),
        ({"galaxies": []}, "galaxies: list at least one set"),
        ({"galaxies": [{"kind": "cosmo"}]}, r"galaxies\[0\]: unknown kind 'cosmo'; did you mean 'cosmos'"),
        ({"galaxies": [{"kind": "cosmos"}]}, r"galaxies\[0\].path: a value is required"),
        ({"galaxies": [{"path": "a"}]}, "'kind' is required"),
        (
            {"kappa": [{"kind": "synthetic", "thetae": 1}]},
            r"kappa\[0\]: unknown key 'thetae'; did you mean 'theta_e'",
        ),
        (
            {"kappa": [{"kind": "synthetic", "theta_e": [1, 2]}]},
            r"kappa\[0\].theta_e: give a number, or a distribution",
        ),
        ({"kappa": [{"kind": "maps", "path": "http://a/b"}]}, "must be local, gs:// or s3://"),
        ({"observation": {"psf_cutout_size": 20}}, "is even.*the convention censai"),
        ({"observation": {"z_lens": 2}}, "z_source .* must be above z_lens"),
        ({"observation": {"source_fov": float("nan")}}, "observation.source_fov: should be a finite number"),
        ({"observation": {"noise_rms": {"normal": [0.01, 1]}}}, "noise_rms: must never be below 0; set min"),
        ({"observation": {"psf_fwhm": {"uniform": [2, 1]}}}, "psf_fwhm: the lower end"),
        ({"selection": {"image": "clean"}}, "selection.image: should be 'observed' or 'noiseless'"),
    ],
)
def test_wrong_keys_and_values_are_named(changes, message):
    with pytest.raises(LensmillError, match=message):
        load_recipe(TINY | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("count: 1\nseed: 1\ncount: 2", "line 3: found duplicate key"),
        ("kappa:\n\t- a", "line 2: YAML is indented with spaces"),
        ("a: &a {b: 1}\nc:\n  <<: *a\n  d: 1\n  d: 2", "line 5: found duplicate key 'd'"),
        ("splits: {1: 0.5, '1': 0.5}", "line 1: found duplicate key '1'"),
        ("count: 1\n---\ncount: 2", "holds 2 documents"),
        ("```yaml\ncount: 1\n```", "line 1: this is a Markdown code fence"),
        ("a: &a [*a]", r"\*a is inside the value"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
            "line 33: .*too deeply",
        ),
        ("count: 0x" + "f" * 5000, "over 2,000 characters"),
        (r'count: "\ud800"', "surrogate escape"),
        ("", "has none"),
        ("count:\xa01\nseed: 1", "no-break spaces"),
        ("count: !!python/object/apply:os.getpid []", "line 1: could not determine a constructor"),
        ("a: " + "[" * 600, "nested too deeply"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=range(15),
)
def test_bad_yaml_is_explained(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(LensmillError, match=f"r.yaml: .*{message}"):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ({"uniform": [2, 5]}, stats.uniform(2, 3)),
        ({"log_uniform": [0.01, 3]}, stats.loguniform(0.01, 3)),
        ({"normal": [1, 2]}, stats.norm(1, 2)),
        ({"normal": [0.08, 0.05], "min": 0.06, "max": 0.3}, stats.truncnorm(-0.4, 4.4, 0.08, 0.05)),
        ({"normal": [0, 1], "min": 12}, stats.truncnorm(12, np.inf)),
    ],
)
def test_distributions_match_scipys(distribution, expected):
    distribution, rng = Distribution.parse(distribution), np.random.default_rng(0)
    assert stats.kstest([distribution.draw(rng) for _ in range(3000)], expected.cdf).pvalue > 0.01


def test_shares_are_decimals_and_counts_are_exact():
    assert apportion(100, {"a": 0.29, "b": 0.71}) == {"a": 29, "b": 71}
    assert apportion(10, {"a": 0.3333333, "b": 0.6666666, "c": 0}) == {"a": 3, "b": 7, "c": 0}
    assert apportion(3, {"a": 0.01, "b": 0.98, "c": 0.01}, at_least_one=True) == {"a": 1, "b": 1, "c": 1}
