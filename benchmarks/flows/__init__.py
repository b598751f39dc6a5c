"""The benchmark of 27 chaotic flows. Run it as `python -m flows`."""
