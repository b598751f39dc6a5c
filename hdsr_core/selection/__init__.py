"""Hyperparameter selection on held-out samples."""
