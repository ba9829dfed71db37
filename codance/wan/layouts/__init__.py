"""The ways in which a Wan2.1 is laid out on disk. Each gives its configs and tensors under diffusers' names."""
