"""The extended Kalman filter of a hierarchical model: its likelihood, its noise and its derivatives."""
