"""Training on a CUDA device. It needs Triton, so `devices` imports it only when a fit is assigned to a GPU."""
