"""Which checks run, on what, and in which order."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import torch

from codance.check import models
from codance.check.findings import Finding, attempt
from codance.check.machine import check_collectives, describe_machine
from codance.check.training import check_training
from codance.core.hub import shipped
from codance.distributed.devices import local_device, sampling_dtype
from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter
from codance.train.config import PRESETS, TrainConfig
from codance.train.inputs import WIDTH_THAT_NEEDS_A_PRESET, inherit
from codance.wan.backbone import Backbone, is_backbone

logger = logging.getLogger(__name__)

NEED_WEIGHTS = ("text encoder", "forward pass", "VAE", "training step")
COLLECTIVE = ("collectives", "training step")


@dataclass(frozen=True)
class Subject:
    """What is checked: a backbone, and a run on it that starts from an adapter or from nothing."""

    backbone: Backbone
    config: TrainConfig
    start: Adapter | None

    @classmethod
    def named(cls, name: str, settings: Sequence[str]) -> Self:
        """`name` is a config file, a preset, a backbone or an adapter. A real Wan gets a preset's settings."""
        is_preset = (PRESETS / f"{name}.yaml").is_file() and not shipped("adapters", name)
        if is_preset or Path(name).suffix.lower() in (".yaml", ".yml"):
            arguments = [name]
        elif is_backbone(name) or (adapter := Adapter.read(name)).is_stock:
            arguments = [*_preset_for(Backbone(name)), f"backbone={name}"]
        else:
            arguments = [*_preset_for(adapter.config.locate_backbone(None, name)), f"init={name}"]
        config = TrainConfig.from_arguments([*arguments, *settings])
        if not config.init:
            return cls(Backbone(config.backbone), config, None)
        start = Adapter.read(config.init)
        config = inherit(config, start)
        return cls(start.config.locate_backbone(config.backbone, start.name), config, start)


def run_checks(subject: Subject, sam: str, dwpose: str, ranks: Ranks) -> Iterator[Finding]:
    """Yield each check's finding. Every rank runs them all on its own device, and the worst result counts.

    If the ranks lose each other, that finding is the last.
    """
    backbone, device = subject.backbone, local_device()
    dtype = sampling_dtype(device)
    checks: dict[str, Callable[[], str]] = {
        "machine": describe_machine,
        "collectives": partial(check_collectives, ranks),
        "weights": partial(_check_weights, subject),
        "text encoder": partial(models.check_text_encoder, backbone, dtype, device),
        "forward pass": partial(models.check_forward_pass, backbone, dtype, device),
        "VAE": partial(models.check_vae, backbone, device),
        "training step": partial(check_training, subject.config, backbone, subject.start, ranks),
        "pose model": partial(models.check_pose_model, DWPose(dwpose, device)),
        "mask model": partial(models.check_mask_model, Segmenter(device, sam)),
    }
    has_weights = True
    for name, check in checks.items():
        if name in NEED_WEIGHTS and not has_weights:
            yield Finding(name, "not checked", "it needs sound weights")
            continue
        if ranks.is_first:
            logger.info("Checking the %s", name)
        finding = attempt(name, check)
        if ranks.launched and name in COLLECTIVE and finding.result == "failed":
            yield finding  # the others may be stuck in a collective, so there is no more talking to them
            return
        try:
            finding = _worst(ranks.gather([finding]))
        except RuntimeError:
            yield Finding(name, "failed", "a rank has died or cannot be reached")
            return
        if name == "weights":
            has_weights = finding.result == "passed"
        yield finding
        gc.collect()
        torch.cuda.empty_cache()


def _check_weights(subject: Subject) -> str:
    details = models.check_weights(subject.backbone)
    if subject.start:
        subject.start.find_backbone(subject.backbone.name)
    return details


def _worst(by_rank: list[Finding]) -> Finding:
    """The first rank's finding, unless another's is worse."""
    order = ["failed", "not checked", "passed"]
    rank, finding = min(enumerate(by_rank), key=lambda pair: order.index(pair[1].result))
    return finding._replace(details=f"rank {rank}: {finding.details}") if rank else finding


def _preset_for(backbone: Backbone) -> list[str]:
    if backbone.width < WIDTH_THAT_NEEDS_A_PRESET:
        return []
    if backbone.is_vace:
        return ["wan2.1-vace-1.3b"]
    return ["wan2.1-i2v-14b" if backbone.is_image_to_video else "wan2.1-t2v-1.3b"]
