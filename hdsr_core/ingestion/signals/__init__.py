"""Building blocks of the readers of recorded signals, which have one subject per file and declare their own rate."""
