"""Solo clips side by side on one canvas, each in a panel: an upright strip of its own video around its dancer.

A panel is only scaled and cropped, and lies wholly within its source's frame. So every pixel of a group is real. The
canvas takes the width that its panels can fill. Widths here are in canvas heights unless they say otherwise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Self

import numpy as np

from codance.data.dataset import Clip
from codance.media.canvas import Crop, Fit, Size, choose_canvas
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import decode_video
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

MARGIN = 0.08  # of a skeleton's height, for the body around it
MAX_ZOOM = 1.5  # relative to the scale at which a clip is as high as the canvas
WIDTH_STEP = 0.25  # canvases come in a few shapes, since each new one is compiled and batched apart


@dataclass(frozen=True)
class Solo:
    """Some frames of a prepared clip with one dancer, and the bounding box that the dancer never leaves."""

    clip: Clip
    references: int  # how many reference pictures it has
    start: int  # the first of the frames
    poses: Poses  # one track in those frames, in the video's pixels
    low: np.ndarray  # [2]: the box's top left (x, y), in the video's pixels
    high: np.ndarray  # [2]: its bottom right

    @classmethod
    def read(cls, clip: Clip, frames: int, rng: np.random.Generator) -> Self:
        """Take so many frames from anywhere in a clip. The box holds their skeletons, with a margin, and every mask."""
        record = clip.record()
        poses = _merge_tracks(read_poses(clip.poses).fitted(Fit(record.size, record.size)))
        shown = int(rng.choice(np.flatnonzero(poses.present[:, 0])))
        start = int(np.clip(shown - frames // 2, 0, len(poses) - frames))
        poses = poses[start : start + frames]
        low, high = poses.bounds()
        margin = MARGIN * (high - low)[1] + 1
        corners = [low - margin, high + margin]
        for number in range(record.references):
            mask = read_mask(clip.mask(number))
            pixels = np.argwhere(Fit(Size.of(mask), record.size).mask(mask))[:, ::-1]  # [N, 2], as (x, y)
            corners += [pixels, pixels + 1]
        points = np.vstack(corners).clip(0, record.size[::-1])
        return cls(clip, record.references, start, poses, points.min(0), points.max(0))

    @property
    def narrowest(self) -> float:
        """The least width of a panel that shows the whole dancer."""
        return max(1, self.high[0] - self.low[0]) / self.poses.size.height

    @property
    def widest(self) -> float:
        """The greatest width that the frame can fill without cropping the dancer."""
        size = self.poses.size
        return size.width / max(self.high[1] - self.low[1], size.height / MAX_ZOOM)


@dataclass(frozen=True)
class Panel:
    """One strip of the canvas, H high and W wide."""

    solo: Solo
    crop: Crop  # from the solo clip's frames to the strip
    left: int  # the strip's first column on the canvas
    first_reference: int  # which of the solo clip's references goes into the group's first
    is_still: bool = False  # a bystander, who shows one reference picture throughout
    is_copy: bool = False  # another panel shows the same frames

    def reference(self, number: int) -> np.ndarray:
        """Return this strip of the group's reference `number`, uint8 [H, W, 3]."""
        return self.crop.picture(read_picture(self.solo.clip.reference(self._solo_reference(number))))

    def mask(self, number: int) -> np.ndarray:
        """Return this strip of the group's mask `number`, bool [H, W]. A bystander's is empty."""
        if self.is_still:
            return np.zeros(self.crop.size, bool)
        return self.crop.mask(read_mask(self.solo.clip.mask(self._solo_reference(number)))) > 0

    def poses(self, canvas: Size) -> Poses:
        """Return the dancer's skeleton in the canvas's pixels."""
        return self.solo.poses.cropped(self.crop).moved(1, (self.left, 0), canvas)

    def _solo_reference(self, number: int) -> int:
        offset = 0 if self.is_still else number
        return (self.first_reference + offset) % self.solo.references


def stream_panels(panels: Sequence[Panel]) -> Iterator[np.ndarray]:
    """Yield the canvas's frames, uint8 [H, W, 3]. Copies of a clip are decoded once."""
    stills = [panel.reference(0) if panel.is_still else None for panel in panels]
    solos = {panel.solo.clip: panel.solo for panel in panels if not panel.is_still}
    videos = [
        islice(decode_video(clip.video), solo.start, solo.start + len(solo.poses)) for clip, solo in solos.items()
    ]
    for decoded in zip(*videos, strict=False):
        frames = dict(zip(solos, decoded, strict=True))
        strips = [
            frames[panel.solo.clip].pixels(panel.crop) if still is None else still
            for panel, still in zip(panels, stills, strict=True)
        ]
        yield np.hstack(strips)


def choose_group_canvas(solos: Sequence[Solo], usual: Size, multiple: int) -> Size:
    """A canvas of the `usual` area: of that shape if the solos can fill it, and else of the nearest that they can."""
    narrowest, widest = sum(solo.narrowest for solo in solos), sum(solo.widest for solo in solos)
    width = usual.width / usual.height
    if width < narrowest:
        width = min(widest, math.ceil(narrowest / WIDTH_STEP) * WIDTH_STEP)
    elif width > widest:
        width = max(narrowest, math.floor(widest / WIDTH_STEP) * WIDTH_STEP)
    return choose_canvas(Size(usual.height, round(width * usual.height)), usual.area, multiple)


def lay_out(solos: Sequence[Solo], canvas: Size, rng: np.random.Generator) -> list[Panel]:
    """Divide the canvas among `solos` from left to right, as evenly as leaves every dancer whole."""
    narrowest, widest = np.array([(solo.narrowest, solo.widest) for solo in solos]).T
    # Try every common width, clipped to what each panel allows, and take the one that fills the canvas best.
    choices = np.linspace(0, widest.max(), 512)[:, None].clip(narrowest, widest)
    widths = choices[np.abs(choices.sum(axis=1) - canvas.width / canvas.height).argmin()]
    edges = np.round(np.cumsum([0, *widths]) / widths.sum() * canvas.width).astype(int).tolist()
    return [
        _random_panel(solo, left, Size(canvas.height, max(1, right - left)), rng)
        for solo, (left, right) in zip(solos, pairwise(edges), strict=True)
    ]


def _random_panel(solo: Solo, left: int, size: Size, rng: np.random.Generator) -> Panel:
    """Show a dancer at a random zoom and place. All pairs here are (x, y), in pixels."""
    frame, strip = np.array(solo.poses.size[::-1]), np.array(size[::-1])
    box = np.maximum(solo.high - solo.low, 1)
    covering = (strip / frame).max()
    largest = min(*strip / box, MAX_ZOOM * size.height / frame[1])
    scale = rng.uniform(covering, max(covering, largest))
    scaled = np.maximum(np.round(frame * scale).astype(int), strip)
    corner = solo.low * scale - rng.random(2) * (strip - box * scale)
    x, y = corner.round().astype(int).clip(0, scaled - strip).tolist()
    crop = Crop(solo.poses.size, Size(*scaled[::-1].tolist()), x, y, size)
    return Panel(solo, crop, left, first_reference=int(rng.integers(solo.references)))


def _merge_tracks(poses: Poses) -> Poses:
    """Make one track of each frame's first skeleton, since a tracker that loses a dancer gives them a new id."""
    skeletons = poses.skeletons
    first_present = poses.present.argmax(1)  # [T]
    chosen = skeletons.select(skeletons.tracks == first_present[skeletons.frames])
    joints = np.zeros((len(poses), 1, *chosen.joints.shape[1:]), chosen.joints.dtype)
    joints[chosen.frames, 0] = chosen.joints
    return Poses(joints, poses.size, (0,), poses.fps)
