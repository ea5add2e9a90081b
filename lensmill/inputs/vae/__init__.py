"""VAEs: sampling a decoder, and training one. TensorFlow loads only when either starts."""
