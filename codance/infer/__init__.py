"""Sampling."""

from codance.infer.choreography import Role
from codance.infer.pipeline import CoDancePipeline
from codance.infer.zero_shot.pipeline import MultiDanceZeroPipeline
from codance.infer.zero_shot.scene import Scene
from codance.infer.zero_shot.settings import Settings as ZeroShotSettings

__all__ = ["CoDancePipeline", "MultiDanceZeroPipeline", "Role", "Scene", "ZeroShotSettings"]
