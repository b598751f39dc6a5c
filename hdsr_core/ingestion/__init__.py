"""Conversion of files and user objects to a `Cohort`."""
