"""Gravity, light and telescopes: what both renderers are made of. It knows no recipe and reads no input."""
