"""Odd names of files and folders."""

import os
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensmill import load
from lensmill.storage.paths import natural_order
from tests.samples import annotated_images, class_folders, dataset_class, examples, frames, picture
from tests.support import manifest, recipe_file

LATIN_1 = os.fsdecode("café".encode("latin-1"))


@given(st.lists(st.text("a019²٣._", max_size=5), unique=True))
def test_any_names_have_one_natural_order(names):
    assert sorted(names, key=natural_order) == sorted(set(names), key=natural_order)


def test_a_name_comes_before_its_numbered_namesakes():
    names = ["ring", "ring02", "ring2", "ring2a", "ring10", "rings"]
    assert all(natural_order(first) < natural_order(second) for first, second in pairwise(names))


def test_classes_may_differ_by_a_last_digit(lensmill, tmp_path):
    for name in ("ring", "ring2"):
        picture(tmp_path / "in" / name / "a.jpg")
    lensmill("convert imagenet", tmp_path / "in", "--output_dir", tmp_path / "out")
    assert manifest(tmp_path / "out")["classes"] == {"1": "ring", "2": "ring2"}


def commands(folder):
    table, images = annotated_images(folder, "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,3,4,30,16")
    frames(folder / "a.h5")
    np.savez(folder / "a.npz", np.ones((2, 4, 4)))
    return {
        "convert detection": [table, "--image_dir", images],
        "convert imagenet": [class_folders(folder / "classes", each=1)],
        "convert hdf5": [folder / "a.h5", "--feature", "image=rgb:bytes"],
        "convert npz": [folder / "a.npz", "--batch_size=2"],
        "convert pyramid": [folder / "a.npz"],
        "convert dataset": [dataset_class(folder)],
    }


@pytest.mark.parametrize(("inputs", "output"), [(LATIN_1, "out"), ("in", LATIN_1)], ids=["input", "output"])
def test_a_jobs_path_that_is_not_utf8_is_refused_before_anything_is_written(
    lensmill, tmp_path, inputs, output
):
    for command, arguments in commands(tmp_path / inputs).items():
        message = lensmill(command, *arguments, "--output_dir", tmp_path / output, status=2)
        assert "caf\\xe9" in message and "must be UTF-8" in message
        assert os.listdir(tmp_path) == [inputs]


def test_a_run_refuses_such_a_path_too(lensmill, tmp_path):
    message = lensmill("run", recipe_file(tmp_path), "--output_dir", tmp_path / LATIN_1, status=2)
    assert "must be UTF-8" in message


def test_such_names_serve_below_an_input_through_a_link_and_for_reading(lensmill, tmp_path):
    picture(tmp_path / LATIN_1 / "a" / f"{LATIN_1}.jpg")
    (tmp_path / "link").symlink_to(LATIN_1)
    lensmill("convert imagenet", tmp_path / "link", "--output_dir", tmp_path / "out")
    assert examples(tmp_path / "out/train-00000-of-00001")[0]["image/filename"] == [b"caf\xe9.jpg"]
    assert len(list(load.numpy_records((tmp_path / "out").rename(tmp_path / f"{LATIN_1}2")))) == 1
