"""Optimization of shared parameters and codes: initialization, minibatches, updates and the training loop."""
