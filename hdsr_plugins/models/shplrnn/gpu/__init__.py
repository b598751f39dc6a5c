"""Triton kernels of the shPLRNN."""
