"""From a model's frames to the clip that was asked for: its rate, its size and its background. Both methods use it."""
