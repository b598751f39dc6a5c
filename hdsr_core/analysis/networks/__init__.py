"""Networks and the effects of covariates: mixed-effects regressions on the observed values."""
