"""Datasets, cases and results on disk, and how they are made. Nothing here depends on a model."""
