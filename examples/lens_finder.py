"""Trains a small CNN to find lenses, and prints its AUC on the held-out split.

lensmill run euclid --count 12000 --output_dir out/euclid
python examples/lens_finder.py out/euclid
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from scipy.stats import mannwhitneyu

from lensmill import load


def examples(folder: str, split: str, noise: float) -> tf.data.Dataset:
    """Images on an asinh scale, with their labels."""
    records = load.tf_dataset(folder, split=split, features=["image", "is lens"])
    return records.map(lambda each: (tf.asinh(each["image"] / noise) / 2, each["is lens"])).cache()


def rotated(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sky has no up."""
    images = tf.image.random_flip_up_down(tf.image.random_flip_left_right(images))
    return tf.image.rot90(images, tf.random.uniform((), 0, 4, tf.int32)), labels


def network() -> keras.Model:
    """About 100,000 weights."""
    layers: list[keras.Layer] = []
    for filters, width, stride in ((16, 5, 2), (32, 3, 1), (32, 3, 2), (48, 3, 1), (64, 3, 2), (64, 3, 2)):
        layers.append(keras.layers.Conv2D(filters, width, stride, "same", use_bias=False))
        layers += (keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU())
    return keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="a survey's dataset, with the splits train and val")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)

    first = next(load.numpy_records(arguments.folder, split="train"))
    noise = 2 * float(np.sqrt(np.median(first["variance"])))
    train, val = (examples(arguments.folder, split, noise) for split in ("train", "val"))
    batches = train.shuffle(4000).batch(64).map(rotated).prefetch(2)
    steps = int(batches.reduce(0, lambda count, _: count + 1))
    model = network()
    rate = keras.optimizers.schedules.CosineDecay(3e-3, steps * arguments.epochs)
    model.compile(keras.optimizers.Adam(rate), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(batches.repeat(), epochs=arguments.epochs, steps_per_epoch=steps, shuffle=False, verbose=2)

    scores = np.concatenate([model(images)[:, 0] for images, _ in val.batch(256)])
    is_lens = np.array([label for _, label in val.as_numpy_iterator()]) == 1
    pairs = is_lens.sum() * (~is_lens).sum()
    print(f"AUC: {mannwhitneyu(scores[is_lens], scores[~is_lens]).statistic / pairs:.3f}")


if __name__ == "__main__":
    main()
