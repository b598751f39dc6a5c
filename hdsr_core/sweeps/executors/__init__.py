"""Backends that execute the jobs of a sweep: local worker processes, and SLURM job arrays."""
