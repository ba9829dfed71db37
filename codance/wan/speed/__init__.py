"""What makes the DiT faster or smaller. Start at `optimize.py`."""
