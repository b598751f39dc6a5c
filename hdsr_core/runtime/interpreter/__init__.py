"""Runs recorded torch operations without the GIL, row by row, so that intermediate results stay in a core's cache."""
