"""Prepared datasets, the latent cache, the mixed sampler and drawn dancers."""
