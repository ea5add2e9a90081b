"""Loading a model of any format as one kind of thing: a function from latents to images."""

import contextlib
import os
import tempfile
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensmill import storage
from lensmill.errors import InputError, JobError, LensmillError
from lensmill.inputs.vae.censai import Function, load_checkpoint
from lensmill.inputs.vae.model import Model
from lensmill.inputs.vae.runtime import start_tensorflow

BATCH = 16
"""Rounding depends on the size of a batch, so every batch has this size."""


class _Loaded(NamedTuple):
    function: Function
    input_shape: tuple[int | None, ...]
    dtype: Any = "float32"


class Decoder:
    """A loaded decoder, checked to give one square image for each latent, and the same one every time."""

    def __init__(self, loaded: _Loaded) -> None:
        import tensorflow as tf

        rows, *shape = loaded.input_shape or (None,)
        if not shape or None in shape:
            raise InputError(f"its input has the shape {list(loaded.input_shape)}, not [batch, latent size]")
        self.latent_shape = tuple(filter(None, shape))
        self._rows = rows or BATCH
        self._function = tf.function(
            lambda latents: _only("output", loaded.function(tf.cast(latents, loaded.dtype))),
            input_signature=[tf.TensorSpec((self._rows, *self.latent_shape), tf.float32)],
            autograph=False,
        )
        self._check()

    def __call__(self, latents: NDArray[np.float32]) -> NDArray[np.float32]:
        """An image for each latent."""
        padded = np.zeros((-(-len(latents) // self._rows) * self._rows, *self.latent_shape), np.float32)
        padded[: len(latents)] = latents
        batches = [self._function(batch).numpy() for batch in np.split(padded, len(padded) // self._rows)]
        images = np.concatenate(batches)[: len(latents)].astype(np.float32, copy=False)
        return images.reshape(images.shape[:3])

    def _check(self) -> None:
        probe = np.random.default_rng(0).standard_normal((self._rows, *self.latent_shape), np.float32)
        images = self._function(probe).numpy()
        side = images.shape[1] if images.ndim > 1 else 0
        if side < 2 or images.shape not in ((self._rows, side, side), (self._rows, side, side, 1)):
            raise InputError(
                f"it gives the shape {list(images.shape[1:])} for a latent, not a square image with one "
                "channel; save the decoder alone"
            )
        if not np.array_equal(images, self._function(probe).numpy(), equal_nan=True):
            raise InputError("it gives different images for the same latent; save it with dropout turned off")


@lru_cache(maxsize=4)
def load_decoder(model: Model) -> Decoder:
    """The decoder of a model, on a GPU if TensorFlow finds one. A process keeps the last few."""
    start_tensorflow(one_thread=True)
    import tensorflow as tf

    with _on_disk(model) as files:
        try:
            if model.architecture:
                function = load_checkpoint(files[0].removesuffix(".index"), model.architecture)
                return Decoder(_Loaded(function, (None, model.architecture.latent_size)))
            return Decoder(_keras(files[0]) if model.format == "keras" else _saved(os.path.dirname(files[0])))
        except LensmillError as error:
            raise InputError(f"{model.path}: {error}") from None
        except (MemoryError, tf.errors.ResourceExhaustedError):
            raise JobError(f"{model.path}: too little memory for the model; use fewer workers") from None
        except Exception as error:  # Keras and TensorFlow raise a dozen types for a bad file.
            cause = textwrap.shorten(str(error), 300, placeholder=" ...")
            raise InputError(f"{model.path}: the model is damaged, or cannot be loaded: {cause}") from None


@contextlib.contextmanager
def _on_disk(model: Model) -> Iterator[list[str]]:
    if not storage.is_remote(model.path):
        yield list(model.files)
        return
    with tempfile.TemporaryDirectory(prefix="lensmill-model-") as folder:
        root = storage.parent_of(model.path)
        copies = [os.path.join(folder, path.removeprefix(root).lstrip("/")) for path in model.files]
        for path, copy in zip(model.files, copies, strict=True):
            storage.copy_to_disk(path, copy)
        yield copies


def _keras(path: str) -> _Loaded:
    import keras

    try:
        network = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (TypeError, ValueError) as error:
        if not any(sign in str(error) for sign in ("safe_mode", "Could not locate")):
            raise
        raise InputError(
            "it has a Lambda or custom layer, and lensmill runs no Python from a model's file; "
            "use a SavedModel from model.export(folder)"
        ) from None
    if not getattr(network, "inputs", None):
        raise InputError("it does not declare its input; build it on a keras.Input")
    latents = _only("input", network.inputs)
    return _Loaded(lambda batch: network(batch, training=False), tuple(latents.shape), latents.dtype)


def _saved(folder: str) -> _Loaded:
    import tensorflow as tf

    saved = tf.saved_model.load(folder)
    name = "serving_default" if "serving_default" in saved.signatures else None
    name = name or _only("signature", list(saved.signatures))
    inputs = saved.signatures[name].structured_input_signature[1]
    spec = _only("input", inputs)
    shape = tuple(spec.shape) if spec.shape.rank else ()
    # The function refers to `saved`, which owns the variables.
    return _Loaded(lambda batch: saved.signatures[name](**dict.fromkeys(inputs, batch)), shape, spec.dtype)


def _only(noun: str, structure: Any) -> Any:
    import tensorflow as tf

    parts = tf.nest.flatten(structure)
    if len(parts) != 1:
        raise InputError(f"it has {len(parts)} {noun}s, and a decoder has one; save the decoder alone")
    return parts[0]
