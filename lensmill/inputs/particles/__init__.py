"""Convergence maps from the particles of a simulation."""
