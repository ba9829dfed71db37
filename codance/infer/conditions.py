"""Encoding what a video is conditioned on, once for all of its steps."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from codance.infer.prepared import PreparedInputs
from codance.infer.windows import Window, window_poses
from codance.model.adapter_config import AdapterConfig
from codance.model.conditioning import Conditioner, Conditioning, Controls, Region
from codance.model.config import Condition
from codance.model.network import CoDanceModel, VideoFeatures, WindowFeatures
from codance.pose.draw_vace import draw_vace_poses
from codance.subjects.matching import stands_on_subjects
from codance.wan.backbone import Geometry
from codance.wan.vace import masked_control, whole_frame_control
from codance.wan.vae import Reference, VideoVAE


class EncodedConditions(NamedTuple):
    """All that one pass of guidance is conditioned on. It is the same at every step."""

    video: VideoFeatures
    windows: dict[Window, WindowFeatures]


@dataclass(frozen=True)
class VideoConditions:
    """What both passes of guidance share, after the frozen encoders and before the adapter's."""

    prepared: PreparedInputs
    reference: Reference
    regions: dict[Window, Region | None]  # every window, with None for whole frames
    controls: dict[Window, Controls]  # empty unless the backbone is a VACE

    def encode(
        self,
        model: CoDanceModel,
        conditioner: Conditioner,
        device: torch.device,
        text: Tensor,
        drop: Collection[Condition] = (),
    ) -> EncodedConditions:
        """Run the adapter's encoders for one pass of guidance, which goes without the conditions in `drop`."""

        def conditioning(window: Window) -> Conditioning:
            poses = window_poses(self.prepared.poses, window, conditioner.geometry)
            options = {"region": self.regions[window], "controls": self.controls.get(window)}
            return conditioner(text, self.reference, poses, self.prepared.labels, drop, **options)

        first_window, *later_windows = self.regions
        first = conditioning(first_window).to(device)
        video, features = model.encode_video(first), model.encode_window(first)
        by_window = {first_window: features}
        if features.pose is None or "pose" in drop:
            for window in later_windows:
                own = conditioning(window)
                by_window[window] = features._replace(
                    kept_tokens=own.kept_tokens.to(device), control=own.control.to(device)
                )
        else:
            # One allocation for all. Kept one by one among the encoder's large temporaries, they fragment the heap.
            storage = features.pose.new_empty(len(later_windows), *features.pose.shape)
            for window, place in zip(later_windows, storage, strict=True):
                encoded = model.encode_window(conditioning(window).to(device))
                assert encoded.pose is not None
                by_window[window] = encoded._replace(pose=place.copy_(encoded.pose))
        return EncodedConditions(video, by_window)


def vace_controls(
    prepared: PreparedInputs,
    reference: Reference,
    windows: list[Window],
    config: AdapterConfig,
    vae: VideoVAE,
    geometry: Geometry,
) -> dict[Window, Controls]:
    """Each window's control.

    It has the skeletons if they stand on their subjects, or if there is no pose encoder to read them instead. It holds
    a kept background too, unless the adapter was trained on regions, and so without that.
    """
    labels, background = prepared.labels, prepared.background
    is_aligned = prepared.is_placed or (labels is not None and stands_on_subjects(prepared.poses, labels))
    follows = is_aligned or not config.model.pose

    def control(window: Window, with_skeletons: bool) -> Tensor:
        drawn = draw_vace_poses(window_poses(prepared.poses, window, geometry)) if with_skeletons else None
        if background is None or config.drops_tokens:
            return whole_frame_control(reference, None if drawn is None else vae.encode(drawn))
        return masked_control(vae, prepared.picture, drawn, background.region[window.start :][: len(window.latents)])

    controls = {}
    for window in windows:
        shown = control(window, follows)
        needs_blank = follows and "pose" in config.sampling.negative_drops
        controls[window] = Controls(shown, control(window, with_skeletons=False) if needs_blank else shown)
    return controls
