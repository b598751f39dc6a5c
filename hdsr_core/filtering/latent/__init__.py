"""Variational filtering and smoothing of latent states that many channels read out, under any likelihoods."""
