"""Conversion of a cohort from data units to an `EncodedSeries` in model units, and of results back."""
