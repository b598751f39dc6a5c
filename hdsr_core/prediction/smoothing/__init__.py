"""Estimates of channels and latent states at the samples of given series, and their log-likelihood."""
