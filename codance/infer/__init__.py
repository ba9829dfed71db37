"""Sampling."""

from codance.infer.pipeline import CoDancePipeline

__all__ = ["CoDancePipeline"]
