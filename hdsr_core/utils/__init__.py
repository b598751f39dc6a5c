"""Helpers that import neither torch nor numba."""
