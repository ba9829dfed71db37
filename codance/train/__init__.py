"""The config, the loop, its two engines and checkpoints."""
