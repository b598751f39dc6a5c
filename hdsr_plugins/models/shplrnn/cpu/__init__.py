"""Numba kernels of the shPLRNN."""
