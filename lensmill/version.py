"""The three versions: of the package, of how a dataset is stored, and of which pixels a recipe gives."""

VERSION = "0.2.0"
FORMAT_VERSION = 1
MODEL_VERSION = 2
"""Raised once between releases if any recipe's output changes. A manifest without one is of model 1."""
