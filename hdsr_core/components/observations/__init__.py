"""Built-in observation models, which map between latent states and channels."""
