"""Fuzz targets for atheris, one for each parser that hdsr implements."""
