"""Fused kernels of the vector field: its rollout, and its Kalman filter with the sums that training needs.

They advance `WIDTH` states at once, one per SIMD lane, in float64. Lanes do not interact, so a result does not depend
on which others share its vector. Each kernel is compiled once for each state size.
"""
