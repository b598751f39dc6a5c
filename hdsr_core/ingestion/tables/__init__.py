"""Conversion of a table to a cohort.

`assemble` runs the steps in order: `table` cleans the frame and parses its cells, `reshaping` converts it to long
form, `rows` sorts it by the columns that `key_columns` finds and builds the time grid, and `roles` classifies the
remaining columns.
"""
