"""The Wan2.1 backbone: its DiT, VAE and text encoder, their loading, and LoRA files."""
