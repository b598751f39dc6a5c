"""Conversion of named arrays to a `Cohort`: detection of the data variable, its axis order and its metadata."""
