"""Conversion of the contents of an NWB file to a cohort."""
