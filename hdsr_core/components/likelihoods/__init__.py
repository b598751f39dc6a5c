"""The built-in likelihoods."""
