"""The Kalman filter and smoother of the linear state-space model, and the updates of its parameters."""
