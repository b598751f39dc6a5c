"""Experiment matrices: expands a spec into cells, fits each cell with each seed, and writes result tables."""
