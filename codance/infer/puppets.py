"""A picture and a dance in, a video of 2D puppets out. This module does not import torch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.core.progress import track
from codance.infer.options import VideoOptions
from codance.infer.prepared import PreparedInputs
from codance.infer.puppet_inputs import PreparedPuppets, PuppetPreprocessor
from codance.media.output import VideoOutput
from codance.media.pictures import Picture
from codance.pose.motion import Motion
from codance.puppet.stage import draw_frames, empty_stage
from codance.subjects.places import Box, Point, parse_places
from codance.subjects.roles import Role

NETWORK_OPTIONS = {
    "by_prompt", "num_inference_steps", "guidance_scale", "fast", "negative_prompt", "latents", "callback_on_step_end"
}  # fmt: skip


class PuppetPipeline:
    """Animates a picture's subjects as 2D puppets made of their own pixels. It needs no weights and no GPU.

    `sam` and `dwpose` are hub names or folders. Each loads only if a call needs it, on a GPU if there is one.
    """

    def __init__(self, sam: str = SAM, dwpose: str = DWPOSE) -> None:
        self.preprocess = PuppetPreprocessor(sam, dwpose)

    def __call__(
        self,
        image: Picture,
        motion: Motion,
        mask: Picture | None = None,
        prompt: str | None = None,
        *,
        boxes: Sequence[Box] = (),
        points: Sequence[Point] = (),
        roles: Mapping[int, Role] | None = None,
        retarget: bool | None = None,
        reference_pose: Motion | None = None,
        motion_fps: float | None = None,
        start: float | None = None,
        duration: float | None = None,
        fps: float | None = None,
        num_frames: int | None = None,
        height: int | None = None,
        width: int | None = None,
        background: Literal["keep", "generate"] | None = None,
        generator: object = None,
        output_type: Literal["np", "pt", "pil", "stream"] = "np",
        **network_options: Any,
    ) -> VideoOutput:
        """Make the subjects of a picture dance, at the picture's size and the dance's own rate by default.

        The arguments are those of `CoDancePipeline.__call__`. `prompt` and `generator` are ignored, and any other that
        only a network has is refused.
        """
        if unknown := network_options.keys() - NETWORK_OPTIONS:
            raise TypeError(f"PuppetPipeline got an unexpected keyword argument {min(unknown)!r}")
        for name, value in (network_options | {"background": background == "generate"}).items():
            if value is not None and value is not False:
                raise CodanceError(
                    f"that `{name}` is not for puppets; to use it, choose a network with CoDancePipeline"
                )
        if output_type not in ("np", "pt", "pil", "stream"):
            raise CodanceError(f"output_type is one of np, pt, pil and stream, not {output_type}")
        values = {
            "box": parse_places(boxes, 4),
            "point": parse_places(points, 2),
            "retarget": retarget,
            "motion_fps": motion_fps,
            "start": start,
            "duration": duration,
            "fps": fps,
            "frames": num_frames,
            "height": height,
            "width": width,
            "background": background,
        }
        options = VideoOptions.parse(values, "PuppetPipeline")
        prepared = self.preprocess(image, motion, mask, options, roles, reference_pose)
        return VideoOutput(_as_type(self.draw(prepared), prepared, output_type), prepared.finish.fps)

    def draw(self, prepared: PreparedPuppets) -> Iterator[np.ndarray]:
        """Yield the video's frames, each uint8 [H, W, 3], as they are drawn."""
        background = empty_stage(prepared.picture, prepared.puppets, prepared.fit.covered())
        frames = draw_frames(background, prepared.puppets)
        yield from track(frames, "Drawing", len(prepared.poses), unit="frame", leave=False, disable=None)


def _as_type(frames: Iterator[np.ndarray], prepared: PreparedInputs, output_type: str) -> Any:
    """A batch of one video, in the form that diffusers gives for `output_type`."""
    if output_type == "stream":
        return [frames]
    if output_type == "pil":
        return [[Image.fromarray(each) for each in frames]]
    video = np.empty((1, len(prepared.poses), *prepared.picture.shape), np.float32)
    for number, each in enumerate(frames):
        np.divide(each, 255, out=video[0, number], dtype=np.float32)
    if output_type == "np":
        return video
    import torch

    return torch.from_numpy(video).permute(0, 1, 4, 2, 3)
