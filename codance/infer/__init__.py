"""Sampling."""

from codance.infer.pipeline import CoDancePipeline
from codance.subjects.choreography import Role
from codance.zero_shot.pipeline import MultiDanceZeroPipeline
from codance.zero_shot.scene import Scene
from codance.zero_shot.settings import Settings as ZeroShotSettings

__all__ = ["CoDancePipeline", "MultiDanceZeroPipeline", "Role", "Scene", "ZeroShotSettings"]
