"""Solo clips side by side on one canvas, each in a panel: an upright strip around its dancer.

Only a clip's references have masks, so a dancer cannot be lifted out of the video, and brings its background along.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
MIN_SCALE = 0.7  # of the size that there is room for
MAX_ZOOM = 2  # relative to the scale at which a clip is as high as the canvas


@dataclass(frozen=True)
class Solo:
    """A prepared clip with one dancer, and the bounding box that the dancer never leaves."""

    clip: Clip
    references: int  # how many reference pictures it has
    poses: Poses  # one track, in the video's pixels
    low: np.ndarray  # [2]: the box's top left (x, y), in the video's pixels
    high: np.ndarray  # [2]: its bottom right

    @classmethod
    def read(cls, clip: Clip) -> Self:
        """Read a clip's poses and masks. The box holds every skeleton, with a margin, and every mask."""
        record = clip.record()
        poses = _merge_tracks(read_poses(clip.poses).fitted(Fit(record.size, record.size)))
        low, high = poses.bounds()
        margin = MARGIN * (high - low)[1] + 1
        corners = [low - margin, high + margin]
        for number in range(record.references):
            mask = read_mask(clip.mask(number))
            pixels = np.argwhere(Fit(Size.of(mask), record.size).mask(mask))[:, ::-1]  # [N, 2], as (x, y)
            corners += [pixels, pixels + 1]
        points = np.vstack(corners).clip(0, record.size[::-1])
        return cls(clip, record.references, poses, points.min(0), points.max(0))

    @property
    def aspect(self) -> float:
        """The bounding box's width over its height."""
        width, height = np.maximum(self.high - self.low, 1)
        return width / height


@dataclass(frozen=True)
class Panel:
    """One strip of the canvas, H high and W wide: a solo clip that is resized, cropped and perhaps recoloured."""

    solo: Solo
    scaled: Size  # of the clip's whole frame, after resizing
    rows: np.ndarray  # [H]: the crop's rows in the resized frame; outside the frame, its edge repeats
    columns: np.ndarray  # [W]: the crop's columns, likewise
    left: int  # the strip's first column on the canvas
    first_reference: int  # which of the solo clip's references goes into the group's first
    hue: float = 0  # how far the colours are rotated, in radians
    is_still: bool = False  # a bystander, who shows one reference picture throughout

    def picture(self, picture: np.ndarray) -> np.ndarray:
        """Turn a frame or reference of the solo clip into the strip, uint8 [H, W, 3]."""
        rotation_about_grey, _ = cv2.Rodrigues(np.full(3, self.hue / 3**0.5))
        resized = Fit(Size.of(picture), self.scaled).picture(picture)
        return cv2.transform(self._crop(resized), rotation_about_grey)

    def reference(self, number: int) -> np.ndarray:
        """Return this strip of the group's reference `number`, uint8 [H, W, 3]."""
        return self.picture(read_picture(self.solo.clip.reference(self._solo_reference(number))))

    def mask(self, number: int) -> np.ndarray:
        """Return this strip of the group's mask `number`, bool [H, W]. A bystander's is empty."""
        if self.is_still:
            return np.zeros((len(self.rows), len(self.columns)), bool)
        mask = read_mask(self.solo.clip.mask(self._solo_reference(number)))
        return self._crop(Fit(Size.of(mask), self.scaled).mask(mask)) > 0

    def poses(self, canvas: Size) -> Poses:
        """Return the dancer's skeleton in the canvas's pixels."""
        poses = self.solo.poses.fitted(Fit(self.solo.poses.size, self.scaled))
        return poses.moved(1, (self.left - self.columns[0], -self.rows[0]), canvas)

    def _solo_reference(self, number: int) -> int:
        offset = 0 if self.is_still else number
        return (self.first_reference + offset) % self.solo.references

    def _crop(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.take(self.rows, 0, mode="clip").take(self.columns, 1, mode="clip")


def stream_panels(panels: Sequence[Panel]) -> Iterator[np.ndarray]:
    """Yield the canvas's frames, uint8 [H, W, 3], until the shortest clip ends. Copies of a clip are decoded once."""
    stills = [panel.reference(0) if panel.is_still else None for panel in panels]
    clips = list({panel.solo.clip for panel in panels if not panel.is_still})
    for decoded in zip(*(stream_video(clip.video) for clip in clips), strict=False):
        frames = {clip: frame for clip, (_, frame) in zip(clips, decoded, strict=True)}
        strips = [
            panel.picture(frames[panel.solo.clip]) if still is None else still
            for panel, still in zip(panels, stills, strict=True)
        ]
        yield np.hstack(strips)


def lay_out(solos: Sequence[Solo], canvas: Size, rng: np.random.Generator) -> list[Panel]:
    """Divide the canvas among `solos` from left to right, at random sizes, with every dancer whole."""
    widths = rng.uniform(MIN_SCALE, 1, len(solos)) * [solo.aspect for solo in solos]  # relative to each other
    edges = np.round(np.cumsum([0, *widths]) / widths.sum() * canvas.width).astype(int)
    return [
        _random_panel(solo, left, right, canvas.height, rng)
        for solo, (left, right) in zip(solos, pairwise(edges), strict=True)
    ]


def _random_panel(solo: Solo, left: int, right: int, height: int, rng: np.random.Generator) -> Panel:
    """Put a dancer somewhere in the columns from `left` to `right`. All pairs here are (x, y), in pixels."""
    frame = np.array(solo.poses.size[::-1])
    strip = np.array([max(right - left, 1), height])
    box = solo.high - solo.low

    largest_scales = strip * (1, rng.uniform(MIN_SCALE, 1)) / np.maximum(box, 1)
    scale = min(*largest_scales, MAX_ZOOM * height / frame[1])
    scaled = np.maximum(np.round(frame * scale), 1).astype(int)
    corner = solo.low * scale - rng.random(2) * (strip - box * scale)

    # Keep the crop inside the frame where it can be. A frame that is too low stands at the foot of the canvas, so that
    # legs which leave the frame are not smeared downwards.
    spare = scaled - strip
    x, y = corner.round().astype(int).clip(np.minimum(spare, 0), (max(spare[0], 0), spare[1]))
    rows, columns = y + np.arange(height), x + np.arange(right - left)
    first_reference = int(rng.integers(solo.references))
    return Panel(solo, Size(*scaled[::-1].tolist()), rows, columns, left, first_reference)


def _merge_tracks(poses: Poses) -> Poses:
    """Make one track of each frame's first skeleton, since a tracker that loses a dancer gives them a new id."""
    skeletons = poses.skeletons
    first_present = poses.present.argmax(1)  # [T]
    chosen = skeletons.select(skeletons.tracks == first_present[skeletons.frames])
    joints = np.zeros((len(poses), 1, *chosen.joints.shape[1:]), chosen.joints.dtype)
    joints[chosen.frames, 0] = chosen.joints
    return Poses(joints, poses.size, (0,), poses.fps)
