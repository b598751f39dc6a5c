"""The configuration and parameters of a model, before and after fitting."""
