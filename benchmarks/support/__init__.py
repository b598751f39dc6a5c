"""Timers, synthetic cohorts and the reference trainer, which the benchmark scripts share."""
