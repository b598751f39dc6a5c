"""The built-in dynamical models that the core itself needs."""
