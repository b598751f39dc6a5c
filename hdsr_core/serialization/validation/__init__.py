"""Validation of the contents of model files and checkpoints.

Anyone can compute a checksum, and the compiled kernels do not check bounds. So each stored array is compared with the
shape and values that the stored settings require, before any computation uses it. These functions raise ValueError.
"""
