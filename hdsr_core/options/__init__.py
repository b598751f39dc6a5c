"""Conversion and validation of options."""
