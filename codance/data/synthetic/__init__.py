"""Drawn dancers, with exact poses, masks and true video."""
