"""Ordering of rows by subject, trial and time, and their assignment to a regular time grid."""
