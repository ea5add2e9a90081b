"""The network that `train-vae` fits. It draws no random number of its own, so its state is its variables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import Image
from lensmill.inputs.vae.examples import Examples
from lensmill.inputs.vae.runtime import start_tensorflow
from lensmill.inputs.vae.settings import Training

_COARSEST_SIDE = 8
_WARM_UP = 0.05
"""The share of the steps over which the learning rate rises."""


class Network:
    """A convolutional VAE. Its loss is the squared error over the pixels' variance, plus the weighted KL.

    A map's pixels are weighted by √κ: the few near the centre decide how it lenses.
    """

    def __init__(self, settings: Training, examples: Examples) -> None:
        start_tensorflow(one_thread=False)
        import keras
        import tensorflow as tf

        self._settings = settings
        self._pixels, self._mean, self._spread = examples.subject.pixels, examples.mean, examples.spread
        self._is_kappa = examples.subject.kind == "kappa"
        levels = max(math.ceil(math.log2(self._pixels / _COARSEST_SIDE)), 1)
        self._widths = [settings.filters * min(2**level, 4) for level in range(levels)]
        self._seeds = seeds.generator(settings.seed, "initial weights")
        self._encoder, self._decoder = self._make_encoder(), self._make_decoder()
        self._weights = [*self._encoder.trainable_variables, *self._decoder.trainable_variables]
        warm_up = int(_WARM_UP * settings.steps)
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, settings.steps - warm_up, warmup_target=settings.learning_rate, warmup_steps=warm_up
        )
        self._optimizer = keras.optimizers.Adam(rate, beta_2=0.99, global_clipnorm=1.0)
        self._optimizer.build(self._weights)
        shapes = (None, self._pixels, self._pixels), (None, settings.latent_size)
        specs = [tf.TensorSpec(shape, tf.float32) for shape in shapes]
        self._compiled_step = tf.function(self._step, input_signature=specs, autograph=False)
        self._compiled_loss = tf.function(self._loss, input_signature=specs, autograph=False)

    def learn(self, images: Image, noise: Image) -> float:
        """Takes one step, and gives the loss before it. `noise` is a standard normal latent an image."""
        return float(self._compiled_step(images, noise))

    def loss(self, images: Image, noise: Image) -> float:
        """The mean loss of some images."""
        return float(self._compiled_loss(images, noise))

    def encode(self, images: Image) -> tuple[Image, Image]:
        """The mean and the variance of each image's latent."""
        mean, log_variance = np.split(self._encoder(images).numpy(), 2, axis=1)
        return mean, np.exp(log_variance)

    def state(self) -> list[NDArray[Any]]:
        """The weights, then the optimiser's variables."""
        return [np.asarray(variable.numpy()) for variable in (*self._weights, *self._optimizer.variables)]

    def restore(self, state: Sequence[NDArray[Any]]) -> None:
        """Returns to an earlier `state`."""
        for variable, value in zip((*self._weights, *self._optimizer.variables), state, strict=True):
            variable.assign(value)

    def decoder_for(self, mean: NDArray[np.floating], covariance: NDArray[np.floating]) -> Any:
        """The decoder as a Keras model that first moves standard normal latents to this Gaussian."""
        import keras

        size = self._settings.latent_size
        move = keras.layers.Dense(size, kernel_initializer="zeros")
        decoder = keras.Sequential([keras.Input((size,)), move, self._decoder], name="decoder")
        move.set_weights([np.linalg.cholesky(covariance + 1e-9 * np.eye(size)).T, mean])
        return decoder

    def _loss(self, images: Any, noise: Any) -> Any:
        import tensorflow as tf

        mean, log_variance = tf.split(self._encoder(images), 2, axis=1)
        decoded = self._decoder(mean + tf.exp(log_variance / 2) * noise)[..., 0]
        errors = tf.square((decoded - images) / self._spread)
        if self._is_kappa:
            weights = tf.exp(math.log(10) / 2 * images)
            errors *= weights / tf.reduce_mean(weights, axis=(1, 2), keepdims=True)
        divergence = tf.reduce_sum(tf.square(mean) + tf.exp(log_variance) - 1 - log_variance, axis=1) / 2
        return tf.reduce_mean(errors) + self._settings.kl_weight * tf.reduce_mean(divergence)

    def _step(self, images: Any, noise: Any) -> Any:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = self._loss(images, noise)
        self._optimizer.apply(tape.gradient(loss, self._weights), self._weights)
        return loss

    def _make_encoder(self) -> Any:
        from keras import Input, Sequential, layers

        stack = [
            Input((self._pixels, self._pixels)),
            layers.Reshape((self._pixels, self._pixels, 1)),
            layers.Rescaling(1 / self._spread, -self._mean / self._spread),
        ]
        for width in self._widths:
            stack.append(layers.Conv2D(width, 3, 2, "same", activation="elu", **self._seeded()))
        last = layers.Dense(2 * self._settings.latent_size, **self._seeded())
        return Sequential([*stack, layers.Flatten(), last])

    def _make_decoder(self) -> Any:
        from keras import Input, Sequential, layers

        *finer, coarsest = self._widths
        side = math.ceil(self._pixels / 2 ** len(self._widths))
        spare = side * 2 ** len(self._widths) - self._pixels
        stack = [
            Input((self._settings.latent_size,)),
            layers.Dense(16 * self._settings.filters, "elu", **self._seeded()),
            layers.Dense(side * side * coarsest, "elu", **self._seeded()),
            layers.Reshape((side, side, coarsest)),
        ]
        for width in reversed(finer):
            stack.append(layers.Conv2DTranspose(width, 4, 2, "same", activation="elu", **self._seeded()))
        stack += [
            layers.Conv2DTranspose(1, 4, 2, "same", **self._seeded()),
            layers.Cropping2D(((spare // 2, spare - spare // 2),) * 2),
            layers.Rescaling(self._spread, self._mean),
        ]
        return Sequential(stack)

    def _seeded(self) -> dict[str, Any]:
        import keras

        return {"kernel_initializer": keras.initializers.GlorotUniform(int(self._seeds.integers(2**31)))}
