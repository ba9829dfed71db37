"""Composed groups: clips with several subjects, made of solo clips side by side as in a split-screen duet."""
