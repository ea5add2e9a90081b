"""Trains a small CNN to find lenses, saves it, and ranks real cut-outs with it.

lensmill run cfhtls --count 12000 --output_dir out/cfhtls
lensmill cutouts 'tiles/*_{band}.fits' --catalogue objects.csv --like out/cfhtls --output_dir out/real
python examples/lens_finder.py out/cfhtls --model finder.keras --score out/real --results out/found
"""

import argparse
import base64
import csv
import heapq
import html
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.stats import mannwhitneyu

import lensmill
from lensmill import load

SHOWN = 60


def examples(folder: str, split: str) -> tf.data.Dataset:
    """Images with their labels."""
    records = load.tf_dataset(folder, split=split, features=["image", "is lens"])
    return records.map(lambda each: (each["image"], each["is lens"])).cache()


def rotated(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sky has no up."""
    images = tf.image.random_flip_up_down(tf.image.random_flip_left_right(images))
    return tf.image.rot90(images, tf.random.uniform((), 0, 4, tf.int32)), labels


def network(shape: tuple[int, ...], noise: list[float]) -> keras.Model:
    """About 100,000 weights. Its asinh scale is a part of it, so once saved it reads records as they are."""
    images = keras.Input(shape)
    values = keras.ops.arcsinh(keras.layers.Rescaling([0.5 / each for each in noise])(images)) / 2
    for filters, width, stride in ((16, 5, 2), (32, 3, 1), (32, 3, 2), (48, 3, 1), (64, 3, 2), (64, 3, 2)):
        values = keras.layers.Conv2D(filters, width, stride, "same", use_bias=False)(values)
        values = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(values))
    return keras.Model(images, keras.layers.Dense(1)(keras.layers.GlobalAveragePooling2D()(values)))


def trained(folder: str, epochs: int) -> keras.Model:
    """A network that has learnt from the split `train`."""
    first = next(load.numpy_records(folder, split="train"))
    model = network(first["image"].shape, np.sqrt(np.median(first["variance"], axis=(0, 1))).tolist())
    batches = examples(folder, "train").shuffle(4000).batch(64).map(rotated).prefetch(2)
    steps = int(batches.reduce(0, lambda count, _: count + 1))
    rate = keras.optimizers.schedules.CosineDecay(3e-3, steps * epochs)
    model.compile(keras.optimizers.Adam(rate), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(batches.repeat(), epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=2)
    return model


def held_out_auc(model: keras.Model, folder: str) -> float:
    """On the split `val`."""
    val = examples(folder, "val")
    scores = np.concatenate([model(images)[:, 0] for images, _ in val.batch(256)])
    is_lens = np.array([label for _, label in val.as_numpy_iterator()]) == 1
    return mannwhitneyu(scores[is_lens], scores[~is_lens]).statistic / (is_lens.sum() * (~is_lens).sum())


def scored(model: keras.Model, folder: str) -> Iterator[tuple[float, Any]]:
    """Each packed cut-out with its log odds of being a lens, averaged over four turns."""
    records: Iterator[Any] = iter(lensmill.read_dataset(folder))
    while batch := list(islice(records, 256)):
        images = np.array([each.image for each in batch])
        scores = np.mean([model(np.rot90(images, turns, (1, 2)))[:, 0] for turns in range(4)], axis=0)
        yield from zip(scores.tolist(), batch, strict=True)


def row_of(score: float, record: Any) -> dict[str, Any]:
    """An object's line of the table."""
    texts = {key: record.extras.get(key, [b""])[0].decode() for key in ("object id", "label")}
    position = {key: float(record.extras[key]) if key in record.extras else "" for key in ("ra", "dec")}
    return {"score": round(score, 3), "object_id": texts["object id"], **position, "label": texts["label"]}


def write_results(model: keras.Model, folder: str, results: Path) -> None:
    """Writes `ranked.csv`, with every object, and `best.html`."""
    rows, best = [], list[tuple[float, int, Any]]()
    for number, (score, record) in enumerate(scored(model, folder)):
        rows.append(row_of(score, record))
        (heapq.heappush if len(best) < SHOWN else heapq.heappushpop)(best, (score, -number, record))
    results.mkdir(parents=True, exist_ok=True)
    with open(results / "ranked.csv", "w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["rank", *rows[0]])
        for rank, row in enumerate(sorted(rows, key=lambda row: -row["score"]), start=1):
            table.writerow([rank, *map(inert, row.values())])
    figures = []
    for rank, (score, _, record) in enumerate(sorted(best, reverse=True), start=1):
        lensmill.show(record).save(png := io.BytesIO(), "PNG")
        caption = html.escape(f"{rank}. {row_of(score, record)['object_id']}: {score:.1f}")
        figures.append(
            f'<figure style="display: inline-block; margin: 4px"><img alt="{caption}" '
            f'src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
    page = f'<!doctype html><meta charset="utf-8"><title>Lenses</title><h1>The best of {len(rows):,}</h1>'
    (results / "best.html").write_text("\n".join([page, *figures]), encoding="utf-8")
    print(f"Ranked {len(rows):,} objects: {results / 'ranked.csv'}, {results / 'best.html'}")


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+@\t\r]|-(?!\d+$)", cell) else cell


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", help="a survey's dataset to learn from, with train and val")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--model", help="a .keras file: written after training, or else read")
    parser.add_argument("--score", help="real objects, as `lensmill cutouts` packed them")
    parser.add_argument("--results", type=Path, default=Path("candidates"), help="where the ranking goes")
    arguments = parser.parse_args()
    if not (arguments.folder or (arguments.model and arguments.score)):
        parser.error("give a dataset to learn from, or both --model and --score")
    if arguments.model and not arguments.model.endswith(".keras"):
        parser.error("the name of --model must end in .keras")
    keras.utils.set_random_seed(0)

    if arguments.folder:
        model = trained(arguments.folder, arguments.epochs)
        print(f"AUC: {held_out_auc(model, arguments.folder):.3f}")
        if arguments.model:
            Path(arguments.model).parent.mkdir(parents=True, exist_ok=True)
            model.save(arguments.model)
    else:
        model = keras.saving.load_model(arguments.model)
    if arguments.score:
        write_results(model, arguments.score, arguments.results)


if __name__ == "__main__":
    main()
