"""The shallow piecewise-linear RNN: its reference implementation and its fused kernels."""
