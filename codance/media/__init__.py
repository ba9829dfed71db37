"""Pictures, masks and video, and the rule that fits them to a canvas."""
