"""Stage 1, second half: the cut-outs are pasted on the background, and each dance is retargeted to its person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Fit, Size
from codance.media.pictures import read_picture
from codance.media.timing import WHOLE, Excerpt
from codance.pose.body import Body
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.subjects.choreography import choose_part, perform
from codance.subjects.masks import Segmenter
from codance.subjects.roles import Role
from codance.zero_shot.cutout import CutOut, cut_out_person
from codance.zero_shot.scene import Scene

# The most that a variant changes each person.
MAX_SCALE = 1.12  # a factor, up or down
MAX_ROTATION = 0.2  # radians
MAX_TRANSLATION = 0.12  # sideways, in the person's own height; vertically it is half of that

MIN_IN_VIEW = 0.25  # the fraction of each person that must be on the canvas


@dataclass(frozen=True)
class ComposedImage:
    """People pasted on the background: the reference image, or a variant of it."""

    picture: np.ndarray  # uint8, [H, W, 3]
    labels: np.ndarray  # uint8, [H, W]: 0 on the background, and n on person n
    poses: Poses  # one frame, with a track for each person

    def resembles(self, other: "ComposedImage") -> bool:
        """Whether the masks and poses are the same, apart from what another device's rounding would change."""
        if self.labels.shape != other.labels.shape:
            return False
        changed_fraction = (self.labels != other.labels).mean()
        return changed_fraction < 0.002 and np.abs(self.poses.points - other.poses.points).max() < 2  # pixels


@dataclass(frozen=True)
class Composition:
    """The layers from which the reference image and its variants are pasted together."""

    background: np.ndarray  # uint8, [H, W, 3]
    people: list[CutOut]
    order: list[int]  # indices of `people`, from back to front

    @classmethod
    def of(cls, scene: Scene, canvas: Size, segmenter: Segmenter, estimator: DWPose) -> Self:
        """Cut out each person of `scene`, and check that they land on the canvas."""
        background = read_picture(scene.background)
        people = []
        for number, person in enumerate(scene.people, 1):
            cut_out = cut_out_person(person, canvas, segmenter, estimator)
            on_canvas, _ = cut_out.placed(canvas)
            if on_canvas[..., 3].sum() < MIN_IN_VIEW * cut_out.rgba[..., 3].sum():
                advice = "`at` is where the feet go, as shares of its width and height from the top left"
                raise CodanceError(f"person {number} ({person.image.name}) is off the canvas; {advice}")
            people.append(cut_out)
        # Within a layer, whoever stands lower is in front.
        order = sorted(range(len(people)), key=lambda index: (scene.people[index].layer, scene.people[index].at[1]))
        return cls(Fit(Size.of(background), canvas).picture(background), people, order)

    def paste(self, rng: np.random.Generator | None = None) -> ComposedImage:
        """Make the reference image. With `rng`, make a variant: each person is scaled, rotated and moved at random."""
        canvas = Size.of(self.background)
        picture = self.background.astype(np.float32)
        labels = np.zeros(canvas, np.uint8)
        poses = {}
        for index in self.order:
            log_scale, rotation, right, down = np.zeros(4) if rng is None else rng.uniform(-1, 1, 4)
            transform = MAX_SCALE**log_scale * np.exp(1j * MAX_ROTATION * rotation)
            translation = MAX_TRANSLATION * complex(right, down / 2)
            rgba, poses[index] = self.people[index].placed(canvas, transform, translation)
            picture = picture * (1 - rgba[..., 3:] / 255) + rgba[..., :3]
            labels[rgba[..., 3] >= 128] = index + 1
        tracks = Poses.join([poses[index] for index in sorted(poses)])
        return ComposedImage(picture.round().clip(0, 255).astype(np.uint8), labels, tracks)


def compose_dances(scene: Scene, dances: Sequence[Poses], reference: ComposedImage, excerpt: Excerpt = WHOLE) -> Poses:
    """Retarget each dance to its person in `reference`. The result has a track each, and lasts as the longest does.

    A delay does not make it longer than the `excerpt` that the dances are.
    """
    roles = [Role(person.dancer, None, person.mirror, person.delay) for person in scene.people]
    frames = max(len(dance) + round(role.delay * scene.fps) for dance, role in zip(dances, roles, strict=True))
    tracks = []
    for index, (dance, role) in enumerate(zip(dances, roles, strict=True)):
        body = Body.from_pose(reference.poses.track(index))
        part = choose_part(dance, role.dancer)
        part = part.mirrored() if role.mirror else part
        tracks.append(perform(part, role.delay, body, reference.poses.size, max(1, frames)))
    return Poses.join(tracks)[: excerpt.frames(scene.fps)].first(scene.frames)
