"""The polynomial terms of a fitted model, as coefficients in the data's units and as text."""
