"""Solo clips side by side on one canvas, each in an upright strip around its dancer.

Only a clip's references have masks, so a dancer cannot be cut out of the video, and brings its background along.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import cv2
import numpy as np

from codance.data.dataset import Clip
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import stream_video
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

MARGIN = 0.08  # of a skeleton's height, for the body around it
SMALLEST = 0.7  # of the size that there is room for
MAX_ZOOM = 2  # past the scale at which a clip is as high as the canvas


@dataclass(frozen=True)
class Solo:
    clip: Clip
    references: int
    poses: Poses  # one track
    low: np.ndarray  # with `high`, the (x, y) corners of all the room that the dancer takes
    high: np.ndarray

    @classmethod
    def read(cls, clip: Clip) -> Self:
        record = clip.record()
        poses = read_poses(clip.poses).fitted(Fit(record.size, record.size))
        # A tracker that loses the dancer gives them another id.
        poses = replace(poses, joints=poses.joints[np.arange(len(poses)), poses.present.argmax(1), None], ids=(0,))
        low, high = poses.bounds()
        margin = MARGIN * (high - low)[1] + 1
        corners = [low - margin, high + margin]
        for number in range(record.references):
            mask = read_mask(clip.mask(number))
            pixels = np.argwhere(Fit(Size.of(mask), record.size).mask(mask))[:, ::-1]
            corners += [pixels, pixels + 1]
        points = np.vstack(corners).clip(0, record.size[::-1])
        return cls(clip, record.references, poses, points.min(0), points.max(0))

    @property
    def aspect(self) -> float:
        width, height = np.maximum(self.high - self.low, 1)
        return width / height


@dataclass(frozen=True)
class Panel:
    solo: Solo
    scaled: Size  # the whole frame's
    rows: np.ndarray  # with `columns`, the strip's in that frame; past its edge, the edge repeats
    columns: np.ndarray
    left: int  # on the canvas
    first_reference: int
    hue: float = 0  # radians
    is_still: bool = False

    def picture(self, picture: np.ndarray) -> np.ndarray:
        turn_about_grey, _ = cv2.Rodrigues(np.full(3, self.hue / 3**0.5))
        return cv2.transform(self._strip(Fit(Size.of(picture), self.scaled).picture(picture)), turn_about_grey)

    def reference(self, number: int) -> np.ndarray:
        return self.picture(read_picture(self.solo.clip.reference(self._own(number))))

    def mask(self, number: int) -> np.ndarray:
        mask = read_mask(self.solo.clip.mask(self._own(number)))
        return (self._strip(Fit(Size.of(mask), self.scaled).mask(mask)) > 0) & (not self.is_still)

    def poses(self, canvas: Size) -> Poses:
        poses = self.solo.poses.fitted(Fit(self.solo.poses.size, self.scaled))
        return poses.moved(1, (self.left - self.columns[0], -self.rows[0]), canvas)

    def _own(self, reference: int) -> int:
        return (self.first_reference + (0 if self.is_still else reference)) % self.solo.references

    def _strip(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.take(self.rows, 0, mode="clip").take(self.columns, 1, mode="clip")


def stream_panels(panels: Sequence[Panel]) -> Iterator[np.ndarray]:
    """The canvas's frames, until the shortest clip ends. A clip is decoded once, however many copies show it."""
    stills = [panel.reference(0) if panel.is_still else None for panel in panels]
    clips = list({panel.solo.clip for panel in panels if not panel.is_still})
    for decoded in zip(*(stream_video(clip.video) for clip in clips), strict=False):
        frames = {clip: frame for clip, (_, frame) in zip(clips, decoded, strict=True)}
        pairs = zip(panels, stills, strict=True)
        yield np.hstack([panel.picture(frames[panel.solo.clip]) if still is None else still for panel, still in pairs])


def lay_out(solos: Sequence[Solo], canvas: Size, rng: np.random.Generator) -> list[Panel]:
    """From left to right, at random sizes, with every dancer whole."""
    shares = rng.uniform(SMALLEST, 1, len(solos)) * [solo.aspect for solo in solos]
    edges = np.round(np.cumsum([0, *shares]) / shares.sum() * canvas.width).astype(int)
    panels = []
    for solo, (left, right) in zip(solos, pairwise(edges), strict=True):
        frame, strip = np.array(solo.poses.size[::-1]), np.array([max(right - left, 1), canvas.height])
        room = strip * (1, rng.uniform(SMALLEST, 1)) / np.maximum(solo.high - solo.low, 1)
        scale = min(*room, MAX_ZOOM * canvas.height / frame[1])
        scaled = np.maximum(np.round(frame * scale), 1).astype(int)
        corner = solo.low * scale - rng.random(2) * (strip - (solo.high - solo.low) * scale)
        # As much of the frame as can be. A low one stands at the canvas's foot, so that cut-off legs do not smear.
        spare = scaled - strip
        x, y = corner.round().astype(int).clip(np.minimum(spare, 0), (max(spare[0], 0), spare[1]))
        rows, columns = y + np.arange(canvas.height), x + np.arange(right - left)
        panels.append(
            Panel(solo, Size(*scaled[::-1].tolist()), rows, columns, left, int(rng.integers(solo.references)))
        )
    return panels
