"""The trainer of the linear state-space model."""
