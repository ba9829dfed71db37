"""The samplers' schedules, from pure noise at timestep 1000 down to the clean video."""

from typing import Any, Literal

import diffusers
import torch

from codance.wan.backbone import Backbone


class EvenEulerScheduler(diffusers.FlowMatchEulerDiscreteScheduler):
    """Euler's method, spaced as Wan's own code and DiffSynth space it. diffusers' spends its last step next to zero."""

    def set_timesteps(self, num_inference_steps: int, device: torch.device | None = None) -> None:
        """Space the noise levels evenly before the shift."""
        super().set_timesteps(sigmas=torch.linspace(1, 0, num_inference_steps + 1)[:-1].tolist(), device=device)


def load_scheduler(backbone: Backbone, kind: Literal["backbone", "euler"], shift: float | None) -> Any:
    """The backbone's own diffusers scheduler, or Euler's. A `shift` replaces the backbone's timestep shift."""
    config = backbone.layout.config("scheduler")
    shift_key = "flow_shift" if "flow_shift" in config else "shift"
    if shift:
        config[shift_key] = shift
    if kind == "euler":
        return EvenEulerScheduler(shift=config[shift_key])
    return getattr(diffusers, config["_class_name"]).from_config(config)
