"""Seeded scenes of figures who dance."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import KINDS, UNSEEN_KINDS, Figure, paint
from codance.media.canvas import Size
from codance.pose.keypoints import Poses
from codance.subjects.prompt import counting_prompt

FPS = 16
ANKLE_HEIGHT = 0.12  # above the ground, in body heights


@dataclass(frozen=True)
class Scene:
    """A drawn test case with its ground truth. Subjects dance, and bystanders stand still. Pictures are uint8 RGB."""

    background: np.ndarray  # [H, W, 3], with nobody in it
    reference: np.ndarray  # [H, W, 3], the picture to animate
    reference_pose: Poses  # one frame: the subjects as they stand in the reference
    mask: np.ndarray  # [H, W], uint8: label k is the subject with id k - 1 in the reference, and 0 is nobody
    bystanders: np.ndarray  # [H, W], uint8: the bystanders' labels, from 1
    poses: Poses  # T frames, with a track for each subject
    prompt: str
    frames: np.ndarray  # [T, H, W, 3], the true video
    figures: list[Figure]  # the subjects, then the bystanders
    places: list[tuple[complex, float]]  # for each figure, the spot between its ankles and its height, in pixels


def draw_scene(
    rng: np.random.Generator,
    dance: Dance | Sequence[Dance],
    size: Size,
    subjects: int,
    bystanders: int = 0,
    kind: str | None = None,
) -> Scene:
    """Draw random figures side by side, of one `kind` or of any. `dance` is one for all the subjects, or one for each.

    In the reference, each figure holds a random pose of its own. Bystanders keep theirs throughout the video.
    """
    count = subjects + bystanders
    dances = [dance] * subjects if isinstance(dance, Dance) else dance
    background = _background(rng, size)
    reference = background.copy()
    frames = np.repeat(background[None], len(dances[0]), axis=0)
    labels = np.zeros(size, np.uint8)

    figures, places, resting, moving = [], [], [], []
    for index, slot in enumerate(rng.permutation(count)):
        figure = Figure.random(rng, kind)
        origin, height = _place(rng, size, slot, count)
        still = Dance.random(rng, 1, FPS).performed_by(figure.limbs)  # [1, 18]
        is_subject = index < subjects
        joints = dances[index].performed_by(figure.limbs) if is_subject else still.repeat(len(frames), axis=0)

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
    """Place a figure in one of `slots` columns. Returns the spot between its ankles and its height, in pixels."""
    slot_width = size.width / slots
    height = rng.uniform(0.7, 1.0) * min(0.85 * size.height, 1.7 * slot_width)
    x = (slot + 0.5) * slot_width + rng.uniform(-1, 1) * max(0.0, slot_width / 2 - 0.4 * height)
    ground = rng.uniform(1.15 * height, size.height)
    return complex(x, ground - ANKLE_HEIGHT * height), height


def _background(rng: np.random.Generator, size: Size) -> np.ndarray:
    """Draw a wall and a floor in muted colours, under smooth random blotches: uint8 [H, W, 3]."""
    wall, floor = rng.uniform(30, 225, (2, 1)) + rng.uniform(-30, 30, (2, 3))
    is_wall = np.arange(size.height)[:, None, None] < rng.uniform(0.5, 1.1) * size.height
    rows, columns = rng.integers(2, 14, 2)
    blotches = rng.normal(size=(rows, columns, 1)) + 0.4 * rng.normal(size=(rows, columns, 3))
    texture = cv2.resize(blotches, (size.width, size.height), interpolation=cv2.INTER_CUBIC) * rng.uniform(0, 20)
    return np.clip(np.where(is_wall, wall, floor) + texture, 0, 255).astype(np.uint8)


def _poses(tracks: list[np.ndarray], size: Size) -> Poses:
    """Make fully visible poses from each track's joints [T, 18], complex, in pixels."""
    points = np.stack(tracks, axis=1)
    joints = np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1)
    return Poses(joints.astype(np.float32), size, tuple(range(len(tracks))), FPS)


def _prompt(rng: np.random.Generator, subjects: list[Figure], bystanders: list[Figure], verb: str) -> str:
    """Write a prompt that counts a group, or names a lone subject so as to tell it from any bystander."""
    first = subjects[0]
    if len(subjects) > 1:
        alike = all(figure.kind == first.kind for figure in subjects)
        plural = (KINDS | UNSEEN_KINDS)[first.kind] if alike else "characters"
        return counting_prompt(len(subjects), plural=plural, verb=verb)
    unique_names = [name for name in first.names if not any(name in other.names for other in bystanders)]
    return f"{rng.choice(['One', 'The'])} {rng.choice(unique_names or first.names)} is {verb}"
