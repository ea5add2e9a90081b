"""Convergence maps: read from files or synthetic, and augmented."""
