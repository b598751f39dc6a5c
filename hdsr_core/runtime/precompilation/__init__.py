"""Worker processes that fill numba's disk cache during a first fit, since numba compiles on one thread."""
