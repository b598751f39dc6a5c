"""Conversion of a table to long form: one row per sample, one column per channel, and dates in one column."""
