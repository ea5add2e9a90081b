"""`convert detection`, and the CSV files and label maps that it reads."""

import hashlib

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from lensmill import LensmillError
from lensmill.converters.detection import DetectionConverter
from lensmill.converters.label_maps import Label, label_map_text, read_label_map
from lensmill.converters.settings import DetectionSettings
from lensmill.converters.tables import TableRow, read_table
from tests.samples import BOXES, HEADER, annotated_images, examples, parsed, picture
from tests.support import manifest


@pytest.fixture
def convert(lensmill, tmp_path):
    def run(*flags, table=BOXES, status=0):
        if not (tmp_path / "images").exists():
            annotated_images(tmp_path, table)
        inputs = tmp_path / "boxes.csv", "--image_dir", tmp_path / "images"
        return lensmill("convert detection", *inputs, "--output_dir", tmp_path / "out", *flags, status=status)

    return run


def planned(folder, table):
    csv, images = annotated_images(folder, table)
    settings = DetectionSettings.parse({"csv": csv, "image_dir": images, "output_dir": folder / "out"})
    return [
        (each.name, each.classes, [box[:4] for box in each.boxes])
        for each in DetectionConverter(settings).items
    ]


def test_raccoons_equal_the_authors_own_conversion(data, tmp_path, lensmill):
    folder = data / "raccoon"
    lensmill(
        "convert detection",
        folder / "test_labels.csv",
        "--image_dir",
        folder / "images",
        "--output_dir",
        tmp_path,
    )
    theirs = sorted(examples(folder / "test.record"), key=lambda example: example["image/filename"])
    assert len(theirs) == 40 and examples(tmp_path / "data.record") == theirs
    assert (tmp_path / "label_map.pbtxt").read_text() == 'item {\n  name: "raccoon"\n  id: 1\n}\n'
    assert "40 records" in lensmill("verify", tmp_path)


def test_features_come_from_the_image_and_parse_as_the_api_does(convert, lensmill, tmp_path):
    convert("--sha256")
    specification = {
        "image/format": tf.io.FixedLenFeature((), tf.string),
        "image/key/sha256": tf.io.FixedLenFeature((), tf.string),
        "image/width": tf.io.FixedLenFeature((), tf.int64),
        "image/object/bbox/ymax": tf.io.VarLenFeature(tf.float32),
        "image/object/class/label": tf.io.VarLenFeature(tf.int64),
    }
    _, png, empty = parsed(tmp_path / "out/data.record", specification)
    assert (png["image/format"], png["image/width"]) == (b"png", 24)
    assert png["image/key/sha256"] == hashlib.sha256((tmp_path / "images/b.png").read_bytes()).hexdigest()
    assert png["image/object/bbox/ymax"].values.numpy() == pytest.approx([11.5 / 18, 1])
    assert png["image/object/class/label"].values.numpy().tolist() == [2, 1]
    assert not len(empty["image/object/class/label"].values)
    lensmill("verify", tmp_path / "out")


@pytest.mark.parametrize(("shards", "names"), [(2, ["ac", "b"]), (4, ["a", "b", "c", ""])])
def test_images_are_dealt_in_turn_and_empty_shards_exist(convert, lensmill, tmp_path, shards, names):
    convert("--num_shards", shards, "--name", "train.record")
    files = [tmp_path / f"out/train.record-{n:05d}-of-{shards:05d}" for n in range(shards)]
    assert ["".join(chr(e["image/filename"][0][0]) for e in examples(file)) for file in files] == names
    assert f"3 records in {shards} files" in lensmill("verify", tmp_path / "out")


def test_a_label_map_gives_the_ids(convert, tmp_path):
    text = "item { id: 17 name: '/m/01' display_name: 'cat' keypoints { id: 0 } }\r\n"
    text += 'item: { name: "dog", id: 3 }'
    (tmp_path / "map.pbtxt").write_text(text, "utf-8-sig")
    convert("--label_map", tmp_path / "map.pbtxt")
    assert examples(tmp_path / "out/data.record")[1]["image/object/class/label"] == [3, 17]
    assert manifest(tmp_path / "out")["classes"] == {"17": "cat", "3": "dog"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.jpg,32,20,cat,30,4,3,16", "line 6: the box is inverted: xmin is 30"),
        (
            "a.jpg,32,20,cat,3,4,30,21",
            "line 6: the box (x 3 to 30, y 4 to 21) reaches beyond a.jpg, of 32×20",
        ),
        ("a.jpg,32,20,cat,3,4,nan,16", "line 6: xmax should be a number"),
        ("a.jpg,32,20,cat,3,5,4,5,30,16", "line 6: it has more cells than the header"),
        ("a.jpg,32,20,cot,3,4,30,16", "line 6: the label map has no class 'cot'; did you mean 'cat'?"),
        ("a.jpg,64,40,cat,3,4,30,16", "line 6: it gives the size 64×40, but"),
        ("a.jpg,,21,,,,,", "line 6: it gives the size 0×21, but"),
        ("a.jpg,32,20,cat,3,4,32.04,16", "line 6: the box (x 3 to 32.04, y 4 to 16) reaches beyond"),
        ("a.jpg,32,20,cat,32,4,32.001,16", "line 6: the box (x 32 to 32.001, y 4 to 16) reaches beyond"),
        ("a.jpg,32,20,cat,0.1,0.2,0.5,0.9", "line 6: the box lies within 0 to 1"),
        ("a.jpg,32,20,,3,4,30,16", "line 6: the box has no class"),
    ],
)
def test_a_bad_row_stops_the_job_or_leaves_its_image_out_whole(convert, tmp_path, row, cause):
    (tmp_path / "map").write_text(label_map_text([Label(1, "cat"), Label(2, "dog")]))
    flags = "--label_map", tmp_path / "map"
    assert f"boxes.csv: {cause}" in convert(*flags, table=BOXES + row, status=2)
    assert not (tmp_path / "out").exists()
    assert "1  bad images" in convert(*flags, "--skip_bad")
    assert [e["image/filename"] for e in examples(tmp_path / "out/data.record")] == [
        [b"b.png"],
        ["c é.jpg".encode()],
    ]
    assert cause.partition("; did you")[0] in (tmp_path / "out/skipped.txt").read_text()


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("a.jpg", lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated or corrupt"),
        ("b.png", lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated or corrupt"),
        ("a.jpg", lambda path: path.write_text("<html>"), "not an image"),
        ("a.jpg", lambda path: picture(path, format="BMP"), "it is BMP"),
        ("a.jpg", lambda path: path.unlink(), "there is no 'a.jpg'"),
    ],
)
def test_an_unreadable_image_is_named_and_no_shard_stays(convert, tmp_path, name, spoil, cause):
    spoil(annotated_images(tmp_path)[1] / name)
    message = convert("--num_shards=3", status=2)
    assert name in message and cause in message and "boxes.csv: line" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace("11.5", "11,5").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Boxes, second pass\n\n" + text.replace("\n", "\n,,,\n\n"),
        lambda text: text.replace(HEADER, "File Name, Width, Height, Label, X_min, Y min, XMAX, y-max\n"),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
        lambda text: text.replace("11.5", '"11,5"').replace("\n", "\r"),
        lambda text: text.replace("a.jpg", HEADER + " a.jpg\xa0").replace("é", "e\u0301"),
    ],
)
def test_a_csv_as_people_save_it_means_the_same(tmp_path, saved):
    assert planned(tmp_path, saved(BOXES)) == [
        ("a.jpg", ["cat"], [(3, 4, 30, 16)]),
        ("b.png", ["dog", "cat"], [(1, 2, 20, 11.5), (0, 0, 24, 18)]),
        ("c é.jpg", [], []),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "the file is empty"),
        (BOXES.replace("dog", "cat."), "the classes 'cat' and 'cat.'"),
        (BOXES.replace("dog", "\uff43at"), "the classes 'cat' and"),
        (HEADER, "boxes.csv: it has only a header, so there are no images to convert"),
        (BOXES.replace("ymax", "bottom"), "line 1: the header has no column ymax"),
        (BOXES.replace("width", "xmin"), "two columns called xmin"),
        (BOXES.removeprefix(HEADER), "found no header"),
        (BOXES.encode("cp1252"), "line 5: not UTF-8"),
        (BOXES.replace("dog", "Cat"), "the classes 'Cat' and 'cat'"),
        (HEADER + "a.jpg,1,1,cat,0.1,0.2,0.5,0.9", "must be in pixels"),
    ],
)
def test_a_csv_that_cannot_be_understood_is_explained(tmp_path, table, cause):
    with pytest.raises(LensmillError, match=cause):
        planned(tmp_path, table)


@pytest.mark.parametrize(
    ("text", "delimiter", "value"),
    [
        ("1,25", ";", 1.25),
        ("0,125", ";", 0.125),
        ("1.234", ",", 1.234),
        ("1\u202f234", ";", 1234),
        ("1.234,5", ";", 1234.5),
        ("1,234.5", ",", 1234.5),
        ("1,2E+02", ";", 120),
        ("1,234", ";", None),
        ("1.234", ";", None),
        ("1_0", ",", None),
        ("1e999", ",", None),
    ],
)
def test_numbers_are_read_in_one_way_or_refused(text, delimiter, value):
    row = TableRow("here", {"x": text}, delimiter, False)
    if value is None:
        with pytest.raises(LensmillError, match="here: x"):
            row.number("x")
    else:
        assert row.number("x") == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item { id: 0 name: 'cat' }", "ids start at 1"),
        ("item { id: -1 name: 'background' }", "ids start at 1"),
        ("item { name: 'cat' }", "item 1 needs an id"),
        ("item { id: 1 name: 'a' } item { id: 2 name: 'a' }", "two ids"),
        ("item { id: 1 name: 'cat' ", "not a label map"),
        ("", "holds no `item"),
        ("a {" * 5000, "not a label map"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_label_map_is_explained(tmp_path, text, cause):
    (tmp_path / "map").write_text(text)
    with pytest.raises(LensmillError, match=cause):
        read_label_map(str(tmp_path / "map"))


def test_a_class_name_stays_text_in_the_label_map(tmp_path):
    labels = [Label(0, "background"), Label(1, "a' }\nitem { \"é\\")]
    (tmp_path / "map").write_text(label_map_text(labels), "utf-8")
    assert read_label_map(str(tmp_path / "map")) == labels


@given(
    st.lists(
        st.sampled_from([*"ab,;\"\n\r\t\0 1.{}:'", "item", "id", "name", "a,b\n", "\ufeff"]), max_size=30
    )
)
def test_any_text_is_read_or_explained(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_text("".join(pieces), "utf-8")
    for read in (read_label_map, lambda path: [row.number("a") for row in read_table(path, "ab", True)]):
        try:
            assert isinstance(read(str(path)), list)
        except LensmillError as error:
            assert str(path) in str(error)


def test_two_spellings_of_a_path_are_one_image(tmp_path):
    found = planned(tmp_path, BOXES + ".\\a.jpg,32,20,dog,1,1,5,5\n")
    assert len(found) == 3 and found[0][:2] == ("a.jpg", ["cat", "dog"])


@pytest.mark.parametrize("name", ["manifest.json", "label_map.pbtxt", "dataset_size.txt", "a.npz"])
def test_the_records_may_not_take_another_files_name(name):
    with pytest.raises(LensmillError, match="another kind of file"):
        DetectionSettings.parse({"csv": "a.csv", "image_dir": "in", "output_dir": "out", "name": name})


@pytest.mark.parametrize("size", ["NA,NA", "-1,-1", "27,12"])
def test_a_size_that_is_unknown_or_the_boxes_own_contradicts_nothing(convert, size):
    assert "1 record" in convert(table=f"{HEADER}a.jpg,{size},cat,3,4,30,16\n")


@pytest.mark.parametrize(
    "cell", ['"[[1,2],\n[3,4],\n[5,6],\n[7,8]]"', '"big,\nold, grey, wet, shy, thin, tame, odd"']
)
def test_a_remark_may_run_over_several_lines(tmp_path, cell):
    table = f"filename,class,xmin,ymin,xmax,ymax,remark\na.jpg,cat,3,4,30,16,{cell}\n"
    assert planned(tmp_path, table) == [("a.jpg", ["cat"], [(3, 4, 30, 16)])]


def test_stray_quotes_swallow_no_short_row(tmp_path):
    table = 'filename,class,xmin,ymin,xmax,ymax,note,who\na.jpg,cat,1,1,9,9,"big\nb.png,cat,1,1,9,9,5"\n'
    with pytest.raises(LensmillError, match="line 2: a quoted cell runs on"):
        planned(tmp_path, table)
