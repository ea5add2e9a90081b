"""Small, lopsided inputs for the converters, and TensorFlow's view of their output."""

import textwrap
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
BOXES = HEADER + (
    "b.png,24,18,dog,1,2,20,11.5\na.jpg,32,20,cat,3,4,30,16\nb.png,24,18,cat,0,0,24,18\nc é.jpg,32,20,,,,,\n"
)
DATASET_CLASS = """
import numpy as np

class data_processing:
    output_name = "toy"
    im_size = [4, 6, 3]
    targets = {"image": "bytes", "label": "int64"}
    %s

    def get_data(self):
        images = np.random.default_rng(0).integers(0, 256, (12, 4, 6, 3), np.uint8)
        files = {"train": list(images[:9]), "val": list(images[9:])}
        labels = {"val": [9, 10, 11], "train": list(range(9))}
        %s
        return files, labels
"""


def picture(path, width=32, height=20, seed=0, mode="RGB", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR).convert(mode).save(
        path, **options
    )
    return path


def annotated_images(folder, table=BOXES):
    picture(folder / "images/a.jpg")
    picture(folder / "images/b.png", 24, 18)
    picture(folder / "images/c é.jpg", seed=2)
    (folder / "boxes.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    return folder / "boxes.csv", folder / "images"


def class_folders(folder, each=4):
    for label, name in enumerate(("ant", "bee", "cow")):
        for number in range(each):
            picture(
                folder / name / f"{name}_{number}.JPEG", 40 + 3 * number, 33 + label, seed=10 * label + number
            )
    return folder


def hdf5(path, **arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def frames(path, count=7, seed=0):
    rng = np.random.default_rng(seed)
    arrays = {
        "rgb": rng.integers(0, 256, (count, 4, 5, 3), np.uint8),
        "targets": rng.random((count, 28), "f4"),
    }
    hdf5(path, **arrays)
    return arrays


def numbered_rows(path, start, stop):
    """Every array tells its row's number, so that a torn row shows."""
    numbers = np.arange(start, stop)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    grid = numbers[:, None, None] + np.arange(6, dtype="f4").reshape(2, 3) / 8
    np.savez_compressed(path, id=-numbers, grid=grid.astype(">f4"), low=(numbers % 256).astype("u1"))
    return path


def dataset_class(folder, members="", changes=""):
    members, changes = (
        textwrap.indent(text, " " * depth).strip() for text, depth in ((members, 4), (changes, 8))
    )
    (folder / "toy.py").write_text(DATASET_CLASS % (members, changes))
    return folder / "toy.py"


def one_of_each(folder):
    table, images = annotated_images(folder)
    frames(folder / "frames.h5")
    return {
        "boxes_csv": table,
        "image_folder": images,
        "class_folders": class_folders(folder / "classes"),
        "hdf5_file": folder / "frames.h5",
        "npz_file": numbered_rows(folder / "rows.npz", 0, 10),
        "dataset_module": dataset_class(folder),
    }


def examples(path, compression=""):
    """A file's records, read by TensorFlow alone, each as a dictionary of lists."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator()
    parsed = (tf.train.Example.FromString(record).features.feature for record in records)
    return [{key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in each.items()} for each in parsed]


def parsed(path, specification, compression=""):
    """A file's records, parsed by TensorFlow with a format's own specification."""
    import tensorflow as tf

    records = tf.data.TFRecordDataset(str(path), compression)
    return [tf.io.parse_single_example(record, specification) for record in records]
