"""Trains a small network to give a Gaussian posterior of the Einstein radius, and checks its errors.

lensmill run examples/posterior.yaml --output_dir out/posterior
python examples/posterior.py out/posterior
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy.stats import norm

from lensmill import load


def examples(folder: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """A split's images, and their Einstein radii."""
    records = list(load.numpy_records(folder, split=split, features=["image", "theta_e"]))
    return np.array([each["image"] for each in records]), np.array([each["theta_e"] for each in records])


def rotated(images: tf.Tensor, radii: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A mirror or a turn leaves the Einstein radius as it is."""
    images = tf.image.random_flip_up_down(tf.image.random_flip_left_right(images))
    return tf.image.rot90(images, tf.random.uniform((), 0, 4, tf.int32)), radii


def network(images: np.ndarray, radii: np.ndarray) -> keras.Model:
    """Gives the posterior's mean and the logarithm of its standard deviation. It starts near the prior."""
    values = inputs = keras.Input(images.shape[1:])
    values = ops.arcsinh(values / float(3 * np.median(np.abs(images))))
    for filters, stride in ((16, 2), (32, 1), (32, 2), (48, 2), (64, 2)):
        values = keras.layers.Conv2D(filters, 3, stride, "same", use_bias=False)(values)
        values = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(values))
    values = keras.layers.Dense(64, "relu")(keras.layers.Flatten()(values))
    prior = keras.initializers.Constant([radii.mean(), np.log(radii.std())])
    return keras.Model(
        inputs, keras.layers.Dense(2, kernel_initializer="zeros", bias_initializer=prior)(values)
    )


def surprise(radii: tf.Tensor, posterior: tf.Tensor) -> tf.Tensor:
    """Minus the logarithm of the posterior at the truth, up to a constant."""
    mean, log_width = ops.unstack(posterior, axis=1)
    return ((ops.ravel(radii) - mean) / ops.exp(log_width)) ** 2 / 2 + log_width


def errors(model: keras.Model, folder: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Each estimate less the truth, and the error that the network claims for it."""
    images, radii = examples(folder, split)
    mean, log_width = model.predict(images, batch_size=256, verbose=0).T
    return mean - radii, np.exp(log_width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="a dataset with the label theta_e, and the splits train, val and test")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()

    model = network(*(train := examples(arguments.folder, "train")))
    batches = tf.data.Dataset.from_tensor_slices(train).shuffle(len(train[0])).batch(64).map(rotated)
    rate = keras.optimizers.schedules.CosineDecay(2e-3, len(batches) * arguments.epochs)
    model.compile(keras.optimizers.Adam(rate, clipnorm=1), surprise)
    model.fit(batches, epochs=arguments.epochs, shuffle=False, verbose=2)

    # A network is too sure of what it was trained on, so the split val sets the scale of its errors.
    misses, widths = errors(model, arguments.folder, "val")
    scale = np.quantile(np.abs(misses / widths), 2 * norm.cdf(1) - 1)
    misses, widths = errors(model, arguments.folder, "test")
    widths *= scale
    print(f"The errors were multiplied by {scale:.2f}. On {len(misses):,} lenses of the split test:")
    print(f"bias {misses.mean():+.4f}″, scatter {misses.std():.4f}″, median error {np.median(widths):.4f}″")
    for level in (0.5, 0.683, 0.9, 0.954):
        inside = np.abs(misses) < norm.ppf(0.5 + level / 2) * widths
        print(f"{level:.1%} intervals hold {inside.mean():.1%} of the true radii")


if __name__ == "__main__":
    main()
