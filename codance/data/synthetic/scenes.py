"""Seeded scenes of figures who dance."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import KINDS, Figure, paint
from codance.media.canvas import Size
from codance.pose.keypoints import Poses
from codance.subjects.prompt import counting_prompt

FPS = 16
ANKLE_HEIGHT = 0.12  # above the ground, in body heights


@dataclass(frozen=True)
class Scene:
    background: np.ndarray
    reference: np.ndarray
    reference_pose: Poses
    mask: np.ndarray  # label k is the subject with id k - 1
    bystanders: np.ndarray
    poses: Poses
    prompt: str
    frames: np.ndarray
    figures: list[Figure]  # the subjects, then the bystanders
    places: list[tuple[complex, float]]  # each figure's spot and height


def draw_scene(
    rng: np.random.Generator, dance: Dance | Sequence[Dance], size: Size, subjects: int, bystanders: int = 0
) -> Scene:
    """One dance for all, or one each. In the reference each figure holds a pose of its own, which bystanders keep."""
    count, dances = subjects + bystanders, [dance] * subjects if isinstance(dance, Dance) else dance
    reference = (background := _background(rng, size)).copy()
    frames = np.repeat(reference[None], len(dances[0]), axis=0)
    labels = np.zeros(size, np.uint8)
    figures, places, resting, moving = [], [], [], []
    for index, slot in enumerate(rng.permutation(count)):
        figure, (origin, height) = Figure.random(rng), _place(rng, size, slot, count)
        still = Dance.random(rng, 1, FPS).performed_by(figure.limbs)
        joints = dances[index].performed_by(figure.limbs) if index < subjects else still.repeat(len(frames), axis=0)
        paint(reference, figure.strokes(still[0]), origin, height)
        paint(labels, figure.strokes(still[0]), origin, height, label=index + 1)
        for frame, pose in zip(frames, joints, strict=True):
            paint(frame, figure.strokes(pose), origin, height)
        figures.append(figure)
        places.append((origin, height))
        resting.append(origin + still * height)
        moving.append(origin + joints * height)
    return Scene(
        background=background,
        reference=reference,
        reference_pose=_poses(resting[:subjects], size),
        mask=np.where(labels <= subjects, labels, 0),
        bystanders=np.where(labels > subjects, labels - subjects, 0),
        poses=_poses(moving[:subjects], size),
        prompt=_prompt(rng, figures[:subjects], figures[subjects:], dances[0].verb),
        frames=frames,
        figures=figures,
        places=places,
    )


def _place(rng: np.random.Generator, size: Size, slot: int, slots: int) -> tuple[complex, float]:
    """The spot between the ankles and the body's height, in pixels."""
    slot_width = size.width / slots
    height = rng.uniform(0.7, 1.0) * min(0.85 * size.height, 1.7 * slot_width)
    x = (slot + 0.5) * slot_width + rng.uniform(-1, 1) * max(0.0, slot_width / 2 - 0.4 * height)
    ground = rng.uniform(1.15 * height, size.height)
    return complex(x, ground - ANKLE_HEIGHT * height), height


def _background(rng: np.random.Generator, size: Size) -> np.ndarray:
    """A muted wall and floor under blotches of a random grain."""
    wall, floor = rng.uniform(30, 225, (2, 1)) + rng.uniform(-30, 30, (2, 3))
    is_wall = np.arange(size.height)[:, None, None] < rng.uniform(0.5, 1.1) * size.height
    rows, columns = rng.integers(2, 14, 2)
    blotches = rng.normal(size=(rows, columns, 1)) + 0.4 * rng.normal(size=(rows, columns, 3))
    texture = cv2.resize(blotches, (size.width, size.height), interpolation=cv2.INTER_CUBIC) * rng.uniform(0, 20)
    return np.clip(np.where(is_wall, wall, floor) + texture, 0, 255).astype(np.uint8)


def _poses(tracks: list[np.ndarray], size: Size) -> Poses:
    points = np.stack(tracks, axis=1)
    joints = np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1)
    return Poses(joints.astype(np.float32), size, tuple(range(len(tracks))), FPS)


def _prompt(rng: np.random.Generator, subjects: list[Figure], bystanders: list[Figure], verb: str) -> str:
    """A group is counted. One subject is named by colour, kind or both, so as to tell it from any bystander."""
    first = subjects[0]
    if len(subjects) > 1:
        alike = all(figure.kind == first.kind for figure in subjects)
        return counting_prompt(len(subjects), plural=KINDS[first.kind] if alike else "characters", verb=verb)
    telling = [name for name in first.names if not any(name in other.names for other in bystanders)]
    return f"{rng.choice(['One', 'The'])} {rng.choice(telling or first.names)} is {verb}"
