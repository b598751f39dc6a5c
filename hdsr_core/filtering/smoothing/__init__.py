"""Filtering and smoothing with covariances, for any model that is linearised along a reference trajectory."""
