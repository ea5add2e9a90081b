"""Inception's preprocessing, from pixels in [0, 1] to a square of them."""

from collections.abc import Mapping

import tensorflow as tf

EDGES = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax")]


def resized(image: tf.Tensor, side: int) -> tf.Tensor:
    """Bilinear, as TensorFlow 1 did it: no aligned corners, half-pixel centres or antialiasing."""
    return tf.raw_ops.ResizeBilinear(images=image[None], size=(side, side))[0]


def for_evaluation(image: tf.Tensor, side: int) -> tf.Tensor:
    """Without a sixteenth of each edge."""
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    return resized(image[height // 16 : height - height // 16, width // 16 : width - width // 16], side)


def for_training(image: tf.Tensor, boxes: tf.Tensor, side: int, seed: tf.Tensor) -> tf.Tensor:
    """A random crop near a box, mirrored and recoloured at random."""
    seeds = tf.unstack(tf.random.experimental.stateless_split(seed, 6))
    begin, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.shape(image),
        boxes,
        seeds[0],
        min_object_covered=0.1,
        aspect_ratio_range=(0.75, 1.33),
        area_range=(0.05, 1.0),
        max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.ensure_shape(resized(tf.slice(image, begin, size), side), (side, side, 3))
    image = tf.image.stateless_random_flip_left_right(image, seeds[1])
    image = tf.image.stateless_random_brightness(image, 32 / 255, seeds[2])
    image = tf.image.stateless_random_saturation(image, 0.5, 1.5, seeds[3])
    image = tf.image.stateless_random_hue(image, 0.2, seeds[4])
    return tf.clip_by_value(tf.image.stateless_random_contrast(image, 0.5, 1.5, seeds[5]), 0, 1)


def boxes_of(example: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """An example's boxes as [1, n, 4]: ymin, xmin, ymax, xmax."""
    return tf.stack([example.get(edge, tf.zeros(0)) for edge in EDGES], axis=1)[None]
