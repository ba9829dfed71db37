"""MultiDance-Zero: no training, on a frozen Stable Diffusion and its OpenPose ControlNet."""
