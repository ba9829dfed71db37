"""The batches that nano is pretrained on, and their curriculum.

B is the batch, F its frames, K the tokens that are kept, and P the figures in a scene. [H, W] is in pixels and [h, w]
on the latent grid. Points are complex numbers, x + iy.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from einops import rearrange, reduce
from fitting import RANK, WORLD_SIZE
from scenes import FILES, FRAMES, TOKEN_SIDE, Layout, Scenes
from torch import Tensor

from codance.data.synthetic.dance import HEAD, REST_LIMBS
from codance.model.tokens import choose_tokens
from codance.model.unbind import misplace
from codance.pose.draw import draw_poses
from codance.pose.keypoints import PARENTS, Poses
from codance.pose.style import DrawingStyle

TOKENS_PER_BATCH = 2300  # on each rank
PROBED_LIMBS, PROBED_JOINTS = HEAD[0] + 1, 14  # the head turns as one
USUAL_HEIGHT = 125  # of a figure, in pixels
MIDDLE_HEIGHT = 0.45  # of a figure above its ankles, in body heights
SINGLE_FRAMES_UNTIL = 0.7  # of the steps
FACES_FROM, FACE_EMPHASIS = 5 / 6, 4  # eyes are few pixels, but the first thing that a viewer looks for

Placing = Literal["exact", "retargeted", "misplaced"]


@dataclass(frozen=True)
class Batch:
    """The inputs of one step, and what the probes should read."""

    latents: Tensor  # [B, C, F, h, w]
    reference: Tensor  # [B, C, 1, h, w]
    skeletons: Tensor  # [B, F, H, W, 3], uint8
    mask: Tensor  # [B, H, W], bool
    has_mask: Tensor  # [B], bool
    prompts: list[str]
    kept: Tensor  # [B, K]
    emphasis: Tensor  # [B, K], each kept token's weight in the flow loss
    targets: dict[str, tuple[Tensor, Tensor]]  # for each probe, the values [B, K, size] and their weights

    TARGET_SIZES: ClassVar = {
        "limbs": 2 * PROBED_LIMBS,
        "is_subject": 1,
        "place": 3,
        "turns": 2 * PROBED_LIMBS,
        "joints": 2 * PROBED_JOINTS,
    }


class Sample(NamedTuple):
    """Some frames of one scene, and the skeletons that the model is shown for them."""

    scene: int  # its index
    frames: np.ndarray  # [F]
    poses: Poses
    skeletons: np.ndarray  # [F, H, W, 3], those poses drawn
    needed: np.ndarray  # [F, h / 2, w / 2], the tokens on a figure or a skeleton
    has_mask: bool


def draw_batch(pool: dict[Layout, Scenes], style: DrawingStyle, rng: np.random.Generator, progress: float) -> Batch:
    """Draw the batch of a step that is `progress`, from 0 to 1, of the way through pretraining."""
    chances = np.array(list(FILES.values()))
    layout = list(FILES)[rng.choice(len(FILES), p=chances / chances.sum())]
    frames = 1 if progress < SINGLE_FRAMES_UNTIL else int(rng.choice([1, 2, 3], p=[0.3, 0.5, 0.2]))
    scenes, total = pool[layout], frames * layout.size.area // TOKEN_SIDE**2

    # Mostly just the tokens that are needed, and now and then whole frames.
    margin = math.inf if rng.random() < 0.1 else rng.uniform(1, 1.25)
    rng = rng.spawn(WORLD_SIZE)[RANK]  # ranks share the draws so far, so that their steps take equally long
    samples: list[Sample] = []
    budget = 0
    while len(samples) < 2 or len(samples) * budget < TOKENS_PER_BATCH:
        samples.append(_draw_sample(scenes, layout, frames, style, rng, progress))
        budget = max(budget, int(min(total, margin * samples[-1].needed.sum())))
    kept = np.stack([choose_tokens(sample.needed, budget) for sample in samples])

    indices = [sample.scene for sample in samples]
    targets = [_targets(scenes, sample, tokens) for sample, tokens in zip(samples, kept, strict=True)]
    is_face = np.stack([_is_face(each["joints"]) for each in targets])
    return Batch(
        latents=torch.from_numpy(np.stack([scenes.latents[each.scene][:, each.frames] for each in samples])).float(),
        reference=torch.from_numpy(scenes.reference[indices]).float(),
        skeletons=torch.from_numpy(np.stack([sample.skeletons for sample in samples])),
        mask=torch.from_numpy(np.unpackbits(scenes.mask[indices], axis=-1)).bool(),
        has_mask=torch.tensor([sample.has_mask for sample in samples]),
        prompts=[str(prompt) if rng.random() > 0.03 else "" for prompt in scenes.prompts[indices]],
        kept=torch.from_numpy(kept),
        emphasis=1 + (FACE_EMPHASIS - 1 if progress > FACES_FROM else 0) * torch.from_numpy(is_face).float(),
        targets={name: _stacked([each[name] for each in targets]) for name in Batch.TARGET_SIZES},
    )


def _choose_placing(rng: np.random.Generator, progress: float, in_unison: bool) -> Placing:
    """Exact skeletons teach drawing, and come first. Only a group in unison can share a misplaced one."""
    if rng.random() < np.interp(progress, [0, 0.15], [0.6, 0.05]):
        return "exact"
    return "misplaced" if in_unison and rng.random() < 0.55 else "retargeted"


def _draw_sample(
    scenes: Scenes, layout: Layout, frame_count: int, style: DrawingStyle, rng: np.random.Generator, progress: float
) -> Sample:
    index, frames = int(rng.integers(len(scenes.latents))), rng.permutation(FRAMES)[:frame_count]
    subjects, placing = int(scenes.subjects[index]), _choose_placing(rng, progress, scenes.in_unison[index])
    joints = scenes.retargeted if placing == "retargeted" else scenes.joints
    poses = Poses(joints[index, :, :subjects], layout.size, tuple(range(subjects)))
    has_mask = rng.random() > 0.03
    if placing == "misplaced":
        poses = misplace(poses.track(rng.integers(subjects)), rng, min_scale=0.6, max_scale=1.5)
        prompt_can_choose = subjects == 1 and layout.figures == 2
        has_mask = rng.random() > (0.6 if prompt_can_choose else 0.05)
    skeletons = draw_poses(poses[frames], style)
    is_drawn = reduce(skeletons[:, ::2], "f (h i) (w j) c -> f h w", "max", i=TOKEN_SIDE // 2, j=TOKEN_SIDE) > 0
    return Sample(index, frames, poses[frames], skeletons, scenes.is_near[index, frames] | is_drawn, has_mask)


def _targets(scenes: Scenes, sample: Sample, kept: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """What each kept token should know, as values [K, size] and whether each counts.

    `limbs` is of the skeleton that crosses the token, and the others are of the figure that is nearest to it.
    Places are in units of two tokens, and the other factors only bring each target to about the size of 1.
    """
    index = sample.scene
    shown_frame, row, column = np.unravel_index(kept, sample.needed.shape)
    frame, centres = sample.frames[shown_frame], (column + 0.5 + 1j * (row + 0.5)) * TOKEN_SIDE
    figure = np.abs(centres.real[:, None] - scenes.spots[index].real).argmin(axis=1)
    spots, heights = scenes.spots[index, figure], scenes.heights[index, figure]
    is_subject, is_near = figure < scenes.subjects[index], scenes.is_near[index, frame, row, column]

    middle = (spots - 1j * MIDDLE_HEIGHT * heights - centres) / (2 * TOKEN_SIDE)
    joints = scenes.joints[index, frame, figure, :PROBED_JOINTS]
    to_joints = (joints[..., 0] + 1j * joints[..., 1] - centres[:, None]) / (2 * TOKEN_SIDE)
    is_near, is_dancing = is_near[:, None], (is_near & is_subject)[:, None]
    return {
        "limbs": _nearest_limbs(sample.poses, shown_frame, centres),
        "is_subject": (is_subject[:, None] / 4, is_near),
        "place": (np.stack([middle.real, middle.imag, 4 * np.log(heights / USUAL_HEIGHT)], axis=1), is_near),
        "turns": (_as_pairs(2 * (scenes.turns[index, frame, figure, :PROBED_LIMBS] - 1)), is_dancing),
        "joints": (_as_pairs(to_joints), is_dancing),
    }


def _is_face(joints: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """From the `joints` probe's target, whether each token [K] is within a token's side of a dancer's nose."""
    offsets, is_dancing = joints
    return is_dancing[:, 0] & (np.hypot(offsets[:, 0], offsets[:, 1]) < 0.5)


def _nearest_limbs(poses: Poses, frames: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each limb's turn in the nearest skeleton, for tokens in `frames` [K] at `centres` [K]; and whether it is near."""
    limbs = poses.limbs[frames, :, :PROBED_LIMBS]  # [K, P, limbs]
    middles = poses.points[frames][..., PARENTS[:PROBED_LIMBS]] + limbs / 2
    distances = np.abs(middles - centres[:, None, None])
    nearest = np.take_along_axis(limbs, distances.argmin(axis=1)[:, None], axis=1)[:, 0]
    turns = nearest / (USUAL_HEIGHT * REST_LIMBS[:PROBED_LIMBS])
    return _as_pairs(2 * (turns - 1)), (distances.min(axis=1) < TOKEN_SIDE).repeat(2, axis=1)


def _as_pairs(values: np.ndarray) -> np.ndarray:
    return rearrange([values.real, values.imag], "part k n -> k (n part)")


def _stacked(targets: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
    values, weights = zip(*targets, strict=True)
    return torch.from_numpy(np.stack(values)).float(), torch.from_numpy(np.stack(weights)).float()
