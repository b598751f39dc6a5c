"""Generation, forecasting and evaluation with a fitted model."""
