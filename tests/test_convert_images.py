"""TensorFlow decodes a record's image to what a viewer shows of its file, with the labels in place."""

import io

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from lensmill.array_files.pictures import read_encoded
from tests.samples import HEADER, dataset_class, examples

RAMP = np.linspace(0, 1, 24 * 40).reshape(24, 40)
BLOCK = np.zeros((24, 40), "u1")
BLOCK[2:10, 4:16] = 255
AS_STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).T,
    8: lambda upright: np.rot90(upright, -1),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    return tmp_path / "in/a"


@pytest.fixture
def convert(lensmill, folder, tmp_path):
    """Converts every image in the folder, and gives the records by file name; or the refusal."""

    def run(kind, *flags, row="40,24,block,4,2,16,10", status=0):
        table = tmp_path / "boxes.csv"
        table.write_text(HEADER + "".join(f"{path.name},{row}\n" for path in folder.iterdir()))
        inputs = (
            [table, "--image_dir", folder] if kind == "detection" else [folder.parent, "--train_shards=1"]
        )
        output = "--output_dir", tmp_path / "out", "--overwrite"
        printed = lensmill(f"convert {kind}", *inputs, *output, *flags, status=status)
        if status:
            return printed
        records = examples(
            tmp_path / "out" / ("data.record" if kind == "detection" else "train-00000-of-00001")
        )
        return {each["image/filename"][0].decode(): each for each in records}

    return run


def photo(path, orientation, upright=BLOCK):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(AS_STORED[orientation](upright)).save(path, exif=exif, quality=100)
    assert is_like(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))).convert("L"), upright)
    return path


def decoded(example):
    """TensorFlow's `decode_jpeg` takes PNGs too."""
    pixels = tf.io.decode_jpeg(example["image/encoded"][0], 3, dct_method="INTEGER_ACCURATE").numpy()
    assert [[side] for side in pixels.shape[:2]] == [example["image/height"], example["image/width"]]
    return pixels


def is_like(found, expected):
    found, expected = np.atleast_3d(np.asarray(found, float), expected)
    return found.shape[:2] == expected.shape[:2] and np.abs(found - expected).max() <= 4


def in_the_box(example):
    height, width = (pixels := decoded(example)).shape[:2]
    left, right = (round(example[f"image/object/bbox/x{end}"][0] * width) for end in ("min", "max"))
    top, bottom = (round(example[f"image/object/bbox/y{end}"][0] * height) for end in ("min", "max"))
    return pixels[top:bottom, left:right]


@pytest.mark.parametrize(("kind", "suffixes"), [("detection", "jpg png"), ("imagenet", "jpg png tif webp")])
def test_every_orientation_comes_out_upright_with_its_box(convert, folder, tmp_path, kind, suffixes):
    paths = [photo(folder / f"{n}.{suffix}", n) for n in AS_STORED for suffix in suffixes.split()]
    (boxes := tmp_path / "fractions").write_text("".join(f"{p.name},0.1,0.0833,0.4,0.4167\n" for p in paths))
    found = convert(kind, *["--boxes", boxes] * (kind == "imagenet"))
    assert len(found) == len(paths) and found["1.jpg"]["image/encoded"] == [paths[0].read_bytes()]
    for name, each in found.items():
        assert is_like(decoded(each), BLOCK) and is_like(in_the_box(each), np.full((8, 12), 255)), name
        obeying = ImageOps.exif_transpose(Image.open(io.BytesIO(each["image/encoded"][0])))
        assert is_like(obeying, BLOCK), name


def test_boxes_on_the_stored_pixels_need_ignore_exif(convert, folder):
    path, row = photo(folder / "a.jpg", 6), "24,40,block,2,24,10,36"
    assert "set ignore_exif" in convert("detection", row=row, status=2)
    assert "see ignore_exif" in convert("detection", row=row.replace("24,40", ","), status=2)
    (found,) = convert("detection", "--ignore_exif", row=row).values()
    assert found["image/encoded"] == [path.read_bytes()] and is_like(in_the_box(found), np.full((12, 8), 255))


@pytest.mark.parametrize("exif", [b"Exif\0\0", b"Exif\0\0garbage!", b"Exif\0\0MM\0*\0\0\0\x08\0\x05\x01\x12"])
def test_damaged_exif_does_not_spoil_a_photo(convert, folder, exif):
    Image.fromarray(BLOCK).save(folder / "a.jpg", exif=exif, quality=100)
    Image.fromarray(BLOCK).save(folder / "b.png", exif=exif)
    assert [is_like(decoded(each), BLOCK) for each in convert("detection").values()] == [True, True]


@pytest.fixture
def convert_pairs(lensmill, tmp_path):
    def run(images, masks, *flags, steps=(), status=0):
        members = f"targets, preprocess = {{'image': 'float', 'label': 'float'}}, {list(steps)}"
        folds = [{"test": list(map(str, paths))} for paths in (images, masks)]
        module = dataset_class(tmp_path, members, f"return {folds}")
        printed = lensmill("convert dataset", module, "--output_dir", tmp_path / "out", *flags, status=status)
        return printed if status else examples(tmp_path / "out/toy_test.tfrecords")

    return run


def test_masks_stay_on_their_objects(convert_pairs, folder):
    images = [photo(folder / f"{n}.{suffix}", n) for n in AS_STORED for suffix in ("jpg", "tif")]
    masks = [photo(folder / f"{n}-{tag}.png", tag) for n in AS_STORED for tag in (1, n)]
    found = convert_pairs(images, masks)
    assert len(found) == 16
    for each in found:
        assert is_like(each["image"], BLOCK.ravel()) and each["label"] == BLOCK.ravel().tolist()


def test_a_mask_of_the_stored_pixels_needs_ignore_exif(convert_pairs, folder):
    pair = [photo(folder / "a.jpg", 8)], [photo(folder / "mask.png", 1, AS_STORED[8](BLOCK))]
    assert "40×24 pixels and its label 24×40" in convert_pairs(*pair, status=2)
    (found,) = convert_pairs(*pair, "--ignore_exif")
    assert is_like(found["image"], found["label"]) and found["label"] == AS_STORED[8](BLOCK).ravel().tolist()


def test_deep_images_keep_their_greys(convert, folder):
    for name in ("a.png", "a.pgm", "a.tif"):
        cv2.imwrite(folder / name, np.rint(65535 * RAMP).astype("u2"))
    cv2.imwrite(folder / "colour.png", np.rint(65535 * RAMP).astype("u2")[..., None].repeat(3, -1))
    Image.fromarray(RAMP.astype("f4")).save(folder / "float.tif")
    Image.fromarray((65535 * RAMP).astype("i4")).save(folder / "int.tif")
    Image.fromarray((65535 * RAMP).astype(">u2")).save(folder / "big-endian.tif")
    found = convert("imagenet")
    assert len(found) == 7 and not [name for name in found if not is_like(decoded(found[name]), 255 * RAMP)]


@pytest.mark.parametrize(
    ("kind", "name", "dtype", "white"),
    [
        ("imagenet", "a.tif", "f4", 255),
        ("imagenet", "a.tif", "f4", 0.0004),
        ("imagenet", "a.tif", "i4", 100_000),
        ("imagenet", "a.png", "u2", 255),
        ("detection", "a.png", "u2", 4095),
    ],
)
def test_another_range_needs_white_level(convert, folder, kind, name, dtype, white):
    Image.fromarray((white * RAMP).astype(dtype)).save(folder / name)
    message = convert(kind, status=2)
    assert f"{name}: its values run from 0 to {white}," in message and "set white_level" in message
    assert is_like(decoded(convert(kind, "--white_level", white)[name]), 255 * RAMP)


@pytest.mark.parametrize(
    ("values", "flags", "cause"),
    [
        (np.where(BLOCK, np.nan, RAMP).astype("f4"), [], "NaN or infinity"),
        ((RAMP - 0.5).astype("f4"), [], "run from -0.5 to 0.5"),
        ((RAMP + 5).astype("f4"), ["--white_level=2"], "run from 5 to 6"),
        (np.dstack([4095 * RAMP] * 3).astype("u2"), [], "only their upper 8 bits"),
        (np.pad([[65535]], (0, 59), constant_values=900).astype("u2"), [], "run from 900 to 65535"),
        (np.dstack([RAMP] * 3).astype("f4"), [], "a TIFF that Pillow cannot read"),
    ],
)
def test_an_image_that_would_lose_its_content_is_refused(convert, folder, values, flags, cause):
    cv2.imwrite(folder / "a.tif", values)
    assert cause in convert("imagenet", *flags, status=2)


def test_a_tiff_with_a_mistyped_tag_is_explained(convert, folder):
    Image.fromarray(BLOCK).save(path := folder / "a.tif")
    strip_offsets = b"\x11\x01"
    path.write_bytes(path.read_bytes().replace(strip_offsets + b"\x04\0", strip_offsets + b"\x0b\0"))
    assert "a.tif: truncated or corrupt" in convert("imagenet", status=2)


def drawing(colour):
    return Image.fromarray(np.dstack([np.full((24, 40, 3), colour, "u1"), BLOCK // 5 * 4]))


@pytest.mark.parametrize("kind", ["detection", "imagenet"])
def test_transparent_pixels_show_the_background(convert, folder, kind):
    drawing(0).save(folder / "rgba.png")
    drawing(0).convert("LA").save(folder / "grey.png")
    palette = Image.fromarray(BLOCK // 255)
    palette.putpalette([0, 0, 0, 51, 51, 51])
    palette.save(folder / "palette.png", transparency=0)
    Image.fromarray(BLOCK // 5 * np.uint16(257)).save(folder / "deep.png", transparency=0)
    found = convert(kind)
    assert len(found) == 4
    assert not [name for name in found if not is_like(decoded(found[name]), np.where(BLOCK, 51, 255))]


def test_a_white_drawing_needs_another_background(convert, folder):
    drawing(255).save(folder / "a.png")
    assert "set background" in convert("imagenet", status=2)
    assert is_like(decoded(convert("imagenet", "--background=black")["a.png"]), BLOCK // 5 * 4)


def test_a_png_that_decodes_as_it_looks_is_stored_as_it_is(convert, folder):
    Image.fromarray(BLOCK).convert("RGBA").save(folder / "opaque.png")
    Image.fromarray((65535 * RAMP).astype("u2")).save(folder / "deep.png")
    stored = {name: each["image/encoded"][0] for name, each in convert("detection").items()}
    assert stored == {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_dataset_class_does_not_drop_all_that_an_image_shows(convert_pairs, folder):
    drawing(0).save(path := folder / "a.png")
    assert "blank but for its alpha" in convert_pairs([path], [path], steps=["rgba2rgb"], status=2)
    cv2.imwrite(path, np.dstack([255 * RAMP] * 3).astype("u2"))
    assert "only their upper 8 bits" in convert_pairs([path], [path], status=2)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_picture_that_is_transparent_all_over_is_refused(convert, folder, alpha):
    Image.fromarray(np.dstack([255 * RAMP] * 3 + [alpha + 0 * RAMP]).astype("u1")).save(folder / "a.png")
    assert "without its alpha channel" in convert("imagenet", status=2)


def test_an_orientation_in_xmp_alone_turns_a_photo(convert, folder):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.fromarray(AS_STORED[6](BLOCK)).save(folder / "a.jpg", xmp=xmp, quality=100)
    assert is_like(decoded(convert("detection")["a.jpg"]), BLOCK)


def test_a_cut_jpeg_header_is_explained(convert, folder):
    Image.fromarray(BLOCK).save(path := folder / "a.jpg")
    path.write_bytes(path.read_bytes()[:100])
    assert "a.jpg: truncated or corrupt" in convert("detection", status=2)


def test_a_jpeg_with_a_rare_subsampling_is_kept_as_it_is(convert, folder):
    import cv2

    factor = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    (folder / "a.jpg").write_bytes(content := cv2.imencode(".jpg", BLOCK, factor)[1].tobytes())
    assert convert("detection")["a.jpg"]["image/encoded"][0] == content
    Image.fromarray(BLOCK).convert("CMYK").save(path := folder / "b.jpg", subsampling=2)
    assert read_encoded(str(path))[2:6] == ("JPEG", "CMYK", *BLOCK.shape[1::-1])
