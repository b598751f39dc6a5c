"""Constants that kernels share with the rest of the code. A kernel's module must import without torch."""

LANES = 16
"""The windows that one row runs in parallel in training: one per SIMD lane."""

ROBUST = 4.0
"""The Huber threshold, in standard deviations. Larger errors count linearly, so that outliers cannot dominate a fit."""
