"""Training data: the latent cache, composed groups, the sampler and batches."""
