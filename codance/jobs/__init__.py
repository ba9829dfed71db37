"""One video to make, and manifests and batches of them."""
