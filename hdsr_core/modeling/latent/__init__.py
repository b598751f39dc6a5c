"""The parameters of a model whose channels read out latent states through likelihoods."""
