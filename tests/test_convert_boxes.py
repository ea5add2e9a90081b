"""A table of boxes loses no row, and its boxes land where it means them."""

import pytest

from tests.samples import HEADER, annotated_images, examples, picture

OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\n"
NOTED = HEADER.replace("\n", ",note\n")
ROW = "a.jpg,32,20,cat,4,5,24,15"
EDGES = [[0.125], [0.25], [0.75], [0.75]]


@pytest.fixture
def convert(lensmill, tmp_path):
    def run(table, *flags, status=0):
        csv, images = annotated_images(tmp_path, table)
        places = "--image_dir", images, "--output_dir", tmp_path / "out"
        printed = lensmill("convert detection", csv, *places, *flags, status=status)
        return printed if status else examples(tmp_path / "out/data.record")

    return run


def edges(example):
    return [example[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")]


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (OPEN_IMAGES + "a,xclick,cat,1,0.125,0.75,0.25,0.75", []),
        (OPEN_IMAGES + "a,xclick,cat,1,4,24,5,15", ["--box_units=pixels"]),
        (HEADER + "a.jpg,32,20,cat,0.125,0.25,0.75,0.75", ["--box_units=fractions"]),
        (HEADER + "a.jpg,0,0,cat,4,5,24,15", []),
        ("image_width,image_height," + HEADER + "32,20,a.jpg,20,10,cat,4,5,24,15", []),
        ("image_id," + HEADER + "7," + ROW, []),
        (NOTED + ROW + ',"seen twice,\nat ""dusk"""', []),
        (HEADER + '"a.jpg" ,32,20,"cat" ,4,5,24,15', []),
    ],
)
def test_each_way_to_write_a_box_gives_that_box(convert, table, flags):
    (found,) = convert(table, *flags)
    assert edges(found) == EDGES and found["image/object/class/text"] == [b"cat"]


def test_an_id_is_one_image_with_its_file_and_must_fit_only_one(convert, tmp_path):
    table = HEADER + f"{ROW.replace('.jpg', '')}\n{ROW}"
    (found,) = convert(table)
    assert edges(found) == [2 * edge for edge in EDGES]
    assert found["image/encoded"] == [(tmp_path / "images/a.jpg").read_bytes()]
    picture(tmp_path / "images/a.png")
    assert "line 2: 'a' may be" in convert(table, "--overwrite", status=2)


def test_what_rounding_puts_outside_the_image_is_cut_off(convert):
    (found,) = convert(HEADER + "a.jpg,32,20,cat,-0.00002,5,32.00006,20.001")
    assert edges(found) == [[0], [0.25], [1], [1]]


def test_a_resized_image_is_refused_with_both_sizes(convert):
    message = convert(HEADER + "a.jpg,64,40,cat,4,5,24,15", status=2)
    assert "64×40" in message and "a.jpg has 32×20 pixels" in message


@pytest.mark.parametrize("flags", [[], ["--skip_bad"]])
@pytest.mark.parametrize(
    ("table", "line"),
    [
        (NOTED + f'{ROW},\n{ROW},"open\n{ROW},\n{ROW},\n', 3),
        (NOTED + f'{ROW},"open\nb.png', 2),
        (NOTED + f'{ROW},"open\n{ROW},"closed"\n', 2),
        (NOTED + f'{ROW},"open\n{ROW},5"\n{ROW},', 2),
        (NOTED + f'{ROW},"open\n' + f"{ROW},\n" * 6000, 2),
        (NOTED.replace("note", '"note') + f"{ROW},\n", 1),
        (HEADER + f'{ROW}\n"a.jpg\nb.png",,,,,,,', 3),
        ('"Boxes\n' + HEADER + ROW, 1),
    ],
    ids=range(8),
)
def test_an_open_quote_stops_the_job_at_its_line(convert, table, line, flags):
    message = convert(table, *flags, status=2)
    assert f"boxes.csv: line {line}: " in message and "is a quote left open?" in message


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (f"{ROW}\n{HEADER}{ROW}", "line 1: this row lies above the header, which is on line 2"),
        (f"{HEADER}{ROW}\n{HEADER.replace('ymin,xmax', 'xmax,ymin')}{ROW}", "line 3: this header differs"),
    ],
)
def test_joined_tables_must_share_one_header(convert, table, cause):
    assert cause in convert(table, status=2)
