"""Released names keep working, and released datasets keep opening."""

import json
import zipfile

import numpy as np
import pytest

from lensmill import read_dataset
from lensmill.records.kinds import KINDS
from lensmill.records.layout import FORMATS
from lensmill.version import FORMAT_VERSION
from tests.released import model
from tests.released.datasets import contents
from tests.released.interface import PINNED, interface
from tests.support import manifest


def test_the_public_names_flags_and_recipe_keys_are_pinned():
    pinned, found = set(PINNED.read_text().splitlines()), interface()
    assert sorted(pinned - found) == [], "these were released, so they must keep working"
    assert sorted(found - pinned) == [], "if these are meant to be public: python -m tests.released.interface"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_dataset_of_each_kind_and_format_opens_whole(version, tmp_path, lensmill):
    with zipfile.ZipFile(PINNED.with_name(f"format_{version}.zip")) as archive:
        archive.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    kinds = {*KINDS, *FORMATS} - {"host"}  # A host is only ever in a pool.
    assert {manifest(tmp_path / name)["kind"] for name in expected} == kinds
    for name, digests in expected.items():
        lensmill("verify", tmp_path / name)
        assert contents(tmp_path / name) == digests
        if name in KINDS:
            assert [type(each) for each in read_dataset(tmp_path / name)] == [KINDS[name]] * 2
        lensmill("report", tmp_path / name)
        lensmill("export", tmp_path / name, "--output", tmp_path / f"{name}.h5")


@pytest.mark.parametrize("name", model.RECIPES)
def test_a_recipe_gives_what_its_model_gave(name, tmp_path):
    pinned = json.loads(model.PINNED.read_text())
    np.testing.assert_allclose(model.measured(name, tmp_path), pinned[name], rtol=2e-3)
    assert manifest(tmp_path / name / "train")["model_version"] == pinned["model_version"]
