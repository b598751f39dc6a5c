"""The Kalman trainer: Gauss-Newton steps on the innovations of an extended Kalman filter."""
