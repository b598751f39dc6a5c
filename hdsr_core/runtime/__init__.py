"""JIT compilation, thread parallelism, and the recording and replay of tensor operations."""
