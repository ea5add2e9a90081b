"""`convert imagenet`."""

import io
import random

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from lensmill.array_files.pictures import read_encoded
from lensmill.converters.imagenet import ImagenetConverter
from lensmill.converters.settings import ImagenetSettings
from lensmill.errors import InputError
from tests.samples import class_folders, examples, parsed, picture
from tests.support import manifest


@pytest.fixture
def convert(lensmill, tmp_path):
    return lambda *flags, status=0: lensmill(
        "convert imagenet", tmp_path / "in", "--output_dir", tmp_path / "out", *flags, status=status
    )


def test_shards_are_contiguous_stretches_of_the_original_shuffle(convert, lensmill, tmp_path):
    class_folders(tmp_path / "in")
    (tmp_path / "labels").write_text("cow\r\nant\r\n\r\nbee\r\nyak\r\n")
    (tmp_path / "texts").write_text("ant\tant, emmet\nbee\tbee\ncow\tcattle\nyak\tyak\n")
    (tmp_path / "boxes").write_text("ant_1.JPEG,0.1,0.2,0.5,0.9\nant_1.JPEG,0,0,1,0.5\ngone.JPEG,0,0,1,1\n")
    files = [
        f"--{flag}={tmp_path / name}"
        for flag, name in (("labels_file", "labels"), ("metadata_file", "texts"))
    ]
    assert "1  boxes of absent images" in convert("--train_shards=5", *files, "--boxes", tmp_path / "boxes")
    names = [f"{name}_{n}.JPEG" for name in ("cow", "ant", "bee") for n in range(4)]
    random.Random(12345).shuffle(names)
    shards = [examples(tmp_path / f"out/train-{n:05d}-of-00005") for n in range(5)]
    assert list(map(len, shards)) == np.diff(np.linspace(0, 12, 6).astype(int)).tolist()
    found = {each["image/filename"][0].decode(): each for shard in shards for each in shard}
    assert list(found) == names
    assert found["ant_1.JPEG"] == {
        "image/encoded": [(tmp_path / "in/ant/ant_1.JPEG").read_bytes()],
        "image/filename": [b"ant_1.JPEG"],
        "image/height": [33],
        "image/width": [43],
        "image/channels": [3],
        "image/format": [b"JPEG"],
        "image/colorspace": [b"RGB"],
        "image/class/label": [2],
        "image/class/synset": [b"ant"],
        "image/class/text": [b"ant, emmet"],
        "image/object/bbox/label": [2, 2],
        "image/object/bbox/xmin": pytest.approx([0.1, 0]),
        "image/object/bbox/ymin": pytest.approx([0.2, 0]),
        "image/object/bbox/xmax": [0.5, 1],
        "image/object/bbox/ymax": pytest.approx([0.9, 0.5]),
    }
    specification = {"image/class/label": tf.io.FixedLenFeature([1], tf.int64, [-1])}
    assert all(
        each["image/class/label"] > 0 for each in parsed(tmp_path / "out/train-00000-of-00005", specification)
    )
    assert (tmp_path / "out/labels.txt").read_text() == "cow\nant\nbee\nyak\n"
    lensmill("verify", tmp_path / "out")


def test_both_splits_share_their_labels_and_have_no_empty_shard(convert, tmp_path):
    class_folders(tmp_path / "in/train", each=1)
    picture(tmp_path / "in/val/cow/images/deep.jpg")
    (tmp_path / "in/val/cow/Thumbs.db").touch()
    convert("--first_label=0")
    assert examples(tmp_path / "out/validation-00000-of-00001")[0]["image/class/label"] == [2]
    found = manifest(tmp_path / "out")
    assert len(found["parts"]["train"]) == 3 and found["rejected"] == {"files_that_are_not_images": 1}


def test_other_encodings_become_rgb_jpegs(convert, tmp_path):
    original = np.asarray(Image.open(picture(tmp_path / "in/a/png.JPEG", format="PNG")), int)
    picture(tmp_path / "in/a/cmyk.jpg", mode="CMYK", quality=100)
    Image.fromarray(np.full((20, 32), 100 * 256, "u2")).save(tmp_path / "in/a/deep.png")
    convert("--train_shards=1")
    for each in examples(tmp_path / "out/train-00000-of-00001"):
        assert (Image.open(io.BytesIO(each["image/encoded"][0])).format, each["image/width"]) == (
            "JPEG",
            [32],
        )
        wanted = 100 if each["image/filename"] == [b"deep.png"] else original
        assert np.abs(tf.io.decode_jpeg(each["image/encoded"][0]).numpy().astype(int) - wanted).mean() < 3


def test_bad_inputs_stop_the_job_or_are_listed(convert, tmp_path):
    class_folders(tmp_path / "in", each=1)
    (tmp_path / "labels").write_text("ant\ncow\n")
    (tmp_path / "in/ant/bad\n\x1b.jpg").write_text("no")
    assert "bee: the labels file has no such class" in convert("--labels_file", tmp_path / "labels", status=2)
    assert "not an image" in convert(status=2) and not (tmp_path / "out").exists()
    convert("--labels_file", tmp_path / "labels", "--skip_bad")
    assert manifest(tmp_path / "out")["rejected"] == {"bad_class_folders": 1, "bad_images": 1}
    assert (
        (tmp_path / "out/skipped.txt").read_text().splitlines()[1].endswith("bad\\n\\x1b.jpg: not an image")
    )


def test_the_output_may_not_become_a_class(lensmill, tmp_path):
    folder = class_folders(tmp_path, each=1)
    assert "lies in the input" in lensmill(
        "convert imagenet", folder, "--output_dir", folder / "out", status=2
    )


def planned(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    given = {name: folder / name for name in files} | {"folder": folder / "in", "output_dir": folder / "out"}
    return ImagenetConverter(ImagenetSettings.parse(given))


def test_a_box_goes_to_one_image(tmp_path):
    for name in "ab":
        picture(tmp_path / f"in/{name}/1.jpg")
    with pytest.raises(InputError, match=r"line 1: 1.jpg may be .*a/1.jpg or .*b/1.jpg"):
        planned(tmp_path, boxes="1.jpg,0,0,1,1")
    found = planned(tmp_path, boxes=f"b\\1.jpg,0,0,1,1\n./b/1.jpg,0,0,1,1\n{tmp_path}/in/a/1.jpg,0,0,1,1")
    assert {each.place: len(each.boxes) for each in found.items} == {0: 1, 1: 2}


def test_a_stray_image_does_not_make_a_split_a_class(tmp_path):
    picture(class_folders(tmp_path / "in/train", each=1) / "cover.png")
    found = planned(tmp_path, metadata_file='"ant"\t"a ""b"""\nbee\tbee, wasp\tseen\ncow  old cow')
    assert found.described["classes"] == {1: 'a "b"', 2: "bee, wasp", 3: "old cow"}
    assert +found.left_out == {"files_outside_class_folders": 1}


def layout(folder, *inside):
    for path in inside:
        picture(folder / "in" / path / "a.jpg")


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "Validation", "Test"),
        ("TRAINING", "valid", "extra"),
        ("train2017", "val2017", "test2017"),
        ("seg_train", "Val Set", "testset"),
        ("train", "val", "train_masks"),
        ("training_set", "validation_set", "single_prediction"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_pred"),
    ],
)
def test_splits_are_known_however_they_are_spelled(convert, tmp_path, names):
    train, validation, other = names
    layout(tmp_path, f"{train}/ant", f"{train}/bee", f"{validation}/bee", f"{other}/ant")
    convert("--train_shards=1")
    labels = {
        path.name.partition("-")[0]: sorted(each["image/class/text"][0] for each in examples(path))
        for path in (tmp_path / "out").glob("*-of-*")
    }
    assert labels == {"train": [b"ant", b"bee"], "validation": [b"bee"]}
    assert manifest(tmp_path / "out")["rejected"] == {"files_outside_class_folders": 1}


@pytest.mark.parametrize(
    "inside", [("Bus", "Train"), ("bullet_train/images", "bus/images"), ("invalid", "valid")]
)
def test_a_class_may_have_a_splits_name(tmp_path, inside):
    layout(tmp_path, *inside)
    assert list(planned(tmp_path).described["classes"].values()) == [each.split("/")[0] for each in inside]


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        (("Train", "Validation"), "look like splits, but hold no class folders"),
        (("Bus/new", "Car/new", "Train/new"), "Train looks like a split"),
        (("Test/ant",), "convert that split by itself"),
        (("val/ant", "validation/ant"), "both the split validation"),
    ],
)
def test_doubtful_folders_are_refused_unless_they_are_listed_as_classes(tmp_path, inside, cause):
    layout(tmp_path, *inside)
    with pytest.raises(InputError, match=cause):
        planned(tmp_path)
    assert len(planned(tmp_path, labels_file="\n".join(each.split("/")[0] for each in inside)).items) == len(
        inside
    )


def test_no_class_folder_hides_another(tmp_path):
    layout(tmp_path, "ant", "ant ")
    with pytest.raises(InputError, match="differ only in spaces or accents"):
        planned(tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"boxes": 'a.jpg,0,0,1,1\n"b.jpg,0,0,1,1\nc.jpg,0,0,1,1'}, "line 2: .*is a quote left open"),
        ({"boxes": "image,x,y,w,h\na.jpg,0.1,0.1,0.5,0.5"}, "the header has no column xmin"),
        ({"boxes": "img,x,y,w,h\na.jpg,0.1,0.1,0.5,0.5"}, "line 1: a header must name the columns"),
        ({"metadata_file": 'ant\t"emmet\nbee\tbee'}, "line 1: .*is a quote left open"),
        ({"metadata_file": 'ant\t"emmet\nbee\tbee"'}, "line 1: .*is a quote left open"),
        ({"metadata_file": "ant\temmet\nant\tbee"}, "line 2: 'ant' has another text"),
    ],
)
def test_no_line_of_a_table_is_lost(tmp_path, files, cause):
    layout(tmp_path, "ant")
    with pytest.raises(InputError, match=cause):
        planned(tmp_path, **files)


def test_titles_and_remarks_are_neither_boxes_nor_texts(tmp_path):
    layout(tmp_path, "ant")
    boxes, texts = "Boxes\nMade,2024-01-02\na.jpg,0,0,1,1\ngone.jpg,0,0,1,1", "# one\n# two\nant\temmet"
    found = planned(tmp_path, boxes=boxes, metadata_file=texts)
    assert +found.left_out == {"boxes_of_absent_images": 1} and found.described["classes"] == {1: "emmet"}


def test_a_box_may_lack_its_images_extension_and_be_rounded_but_not_misstate_the_size(convert, tmp_path):
    layout(tmp_path, "ant")
    table = "ImageID,XMin,XMax,YMin,YMax,Width,Height\na,-1e-6,0.5,0.25,1.000001,32,20"
    (boxes := tmp_path / "boxes").write_text(table.replace("32", "64"))
    assert "line 2: it gives the size 64×20, but" in convert("--boxes", boxes, status=2)
    boxes.write_text(table)
    convert("--boxes", boxes)
    (found,) = examples(tmp_path / "out/train-00000-of-00001")
    edges = [found[f"image/object/bbox/{edge}"] for edge in ("xmin", "xmax", "ymin", "ymax")]
    assert edges == [[0], [0.5], [0.25], [1]]


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"mode": "L"}, {"mode": "CMYK"}, {"comment": b"\xff\xc0" * 9}]
)
def test_a_jpegs_header_is_read_as_pillow_reads_it(tmp_path, options):
    path = picture(tmp_path / "a.jpg", 301, 17, **options)
    found = read_encoded(str(path))
    assert (found.format, found.mode, found.width, found.height) == ("JPEG", Image.open(path).mode, 301, 17)


def test_a_folder_without_images_does_not_make_splits_classes(tmp_path):
    layout(tmp_path, "train2017/ant", "train2017/bee")
    (tmp_path / "in/annotations").mkdir()
    (tmp_path / "in/annotations/all.json").touch()
    assert list(planned(tmp_path).described["classes"].values()) == ["ant", "bee"]
