"""Animating a picture: `PuppetPipeline`, `CoDancePipeline`, their options, and the steps around them."""

from typing import TYPE_CHECKING

from codance.core.exports import lazy_exports

if TYPE_CHECKING:
    from codance.infer.pipeline import CoDancePipeline
    from codance.infer.puppets import PuppetPipeline
    from codance.subjects.roles import Role
    from codance.zero_shot.pipeline import MultiDanceZeroPipeline
    from codance.zero_shot.scene import Scene
    from codance.zero_shot.settings import ZeroShotSettings

__all__ = ["CoDancePipeline", "MultiDanceZeroPipeline", "PuppetPipeline", "Role", "Scene", "ZeroShotSettings"]
__getattr__ = lazy_exports(
    CoDancePipeline="codance.infer.pipeline",
    MultiDanceZeroPipeline="codance.zero_shot.pipeline",
    PuppetPipeline="codance.infer.puppets",
    Role="codance.subjects.roles",
    Scene="codance.zero_shot.scene",
    ZeroShotSettings="codance.zero_shot.settings",
)
