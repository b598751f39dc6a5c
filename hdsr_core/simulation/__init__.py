"""Synthetic cohorts with known dynamics."""
