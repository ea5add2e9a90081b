"""Tuned loops, compiled with Numba. They know no physics."""
