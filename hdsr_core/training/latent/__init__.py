"""Variational EM for latent dynamics and their read-outs."""
