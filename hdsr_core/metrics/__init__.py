"""Scores that compare the long-term behaviour of generated and true series."""
