"""Errors, atomic writes, fingerprints and ranks."""
