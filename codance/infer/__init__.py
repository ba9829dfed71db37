"""Sampling."""

from codance.infer.choreography import Role
from codance.infer.pipeline import CoDancePipeline

__all__ = ["CoDancePipeline", "Role"]
