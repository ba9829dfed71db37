"""Drawn cases that no training saw, and what is measured on them."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.evaluate import pixels
from codance.infer import CoDancePipeline, Role
from codance.media.canvas import Size
from codance.model.unbind import misplace
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses

SCALES = (0.7, 1.5)  # the range of a misplaced skeleton's size
MOVING = 1 / 3  # a figure counts as moving above this fraction of the change that dancing makes
SMALL = Size(96, 160)  # what nano-2 was trained on
HEIGHT, WIDTHS = 176, {4: 352, 5: 432}  # by the number of figures, who are then all 103 to 150 pixels tall
USUAL_WIDTH = 288


class Row(NamedTuple):
    """A kind of case, which makes one row or column of a table of results."""

    subjects: int
    bystanders: int = 0
    skeleton: Literal["aligned", "misplaced", "another", "assigned", "swapped"] = "misplaced"
    named_by: Literal["colour", "kind"] | None = None  # if set, the prompt chooses the subject, and there is no mask
    dances: Sequence[Dance] = ()  # to take excerpts from; if empty, the dances are random
    frames: int = 9
    size: Size | None = None  # by default, it suits the number of figures

    @property
    def canvas(self) -> Size:
        """The size of the pictures."""
        return self.size or Size(HEIGHT, WIDTHS.get(self.subjects + self.bystanders, USUAL_WIDTH))

    @property
    def roles(self) -> dict[int, Role]:
        """Which dancer each subject follows, where each has a dance of its own. Empty otherwise."""
        if self.skeleton not in ("assigned", "swapped"):
            return {}
        offset = 1 if self.skeleton == "swapped" else 0
        return {index + 1: Role((index + offset) % self.subjects + 1) for index in range(self.subjects)}


@dataclass(frozen=True)
class Trial:
    """One drawn case, with the video that a model made of it."""

    scene: Scene
    all_dancing: np.ndarray  # the video if the bystanders joined in
    skeleton: Poses
    video: np.ndarray  # the result: [T, H, W, 3], from 0 to 255

    def error_ratio(self) -> float:
        """The result's squared error, over that of a video that holds still."""
        return error_ratio(self.video, self.scene)

    def arms_drawn(self) -> np.ndarray:
        """For each elbow and wrist that has moved, whether the result has it."""
        return pixels.arms_drawn(self.video, self.scene.frames, self.scene.reference, self.scene.poses)

    def bystander_error(self) -> float:
        """The error on pixels that only a bystander could change: 0 if they hold still, and 1 if they dance."""
        truth = self.scene.frames
        theirs = _changed(self.all_dancing, truth) & ~_changed(truth, self.scene.reference)
        return _error(self.video, truth, theirs) / _error(self.all_dancing, truth, theirs)

    def only_subjects_move(self) -> bool:
        """Whether the subjects move and the bystanders do not."""
        still, truth = self.scene.reference, self.scene.frames
        ours = _changed(truth, still) & ~_changed(self.all_dancing, truth)
        return self.bystander_error() < MOVING < _error(self.video, still, ours) / _error(truth, still, ours)

    def stills(self, pipeline: CoDancePipeline) -> list[np.ndarray]:
        """Return the picture, and the middle frames of the skeleton, the result and the truth, each [H, W, 3]."""
        videos = (draw_poses(self.skeleton, pipeline.config.model.drawing), self.video, self.scene.frames)
        return [self.scene.reference, *(video[len(video) // 2].round().astype(np.uint8) for video in videos)]


def run_trials(pipeline: CoDancePipeline, row: Row, cases: int, seed: int, **settings: Any) -> Iterator[Trial]:
    """Animate the first `cases` cases of a row. `settings` are keywords of the pipeline's call."""
    pipeline.set_progress_bar_config(disable=True)
    for number, (scene, all_dancing, skeleton, prompt) in zip(range(cases), draw_cases(row, seed), strict=False):
        mask, generator = None if row.named_by else scene.mask, torch.Generator().manual_seed(number)
        # A frame for each pose, at the case's size, whatever the adapter was trained on.
        options: dict[str, Any] = {"roles": row.roles, "by_prompt": mask is None, **row.canvas._asdict()}
        motion = replace(skeleton, fps=pipeline.config.fps)
        output = pipeline(scene.reference, motion, mask, prompt, generator=generator, **options | settings)
        yield Trial(scene, all_dancing, skeleton, output.frames[0] * 255)


def draw_cases(row: Row, seed: int) -> Iterator[tuple[Scene, np.ndarray, Poses, str]]:
    """Yield cases without end: the scene, its video if bystanders danced too, the driving skeleton and the prompt."""
    for number in count():
        # Longer than any seed that training draws with.
        rng = np.random.default_rng([7, seed, row.subjects, row.bystanders, number + 1])
        if row.roles:
            dances = [Dance.random(rng, row.frames, FPS) for _ in row.roles]
            scene, driver = (draw_scene(rng, dances, row.canvas, row.subjects) for _ in range(2))
            yield scene, scene.frames, driver.poses, scene.prompt
            continue
        dance = Dance.random(rng, row.frames, FPS)
        if row.dances:
            whole = row.dances[number % len(row.dances)]
            start = rng.integers(len(whole) - row.frames + 1)
            dance = Dance(whole.turns[start : start + row.frames])
        all_dancing = draw_scene(deepcopy(rng), dance, row.canvas, row.subjects + row.bystanders).frames
        scene = driver = draw_scene(rng, dance, row.canvas, row.subjects, row.bystanders)
        prompt = scene.prompt
        if row.named_by:
            name_index = ("colour", "kind").index(row.named_by)
            name, *others = (figure.names[name_index] for figure in scene.figures)
            if name in others:
                continue
            prompt = f"The {name} is dancing"
        if row.skeleton == "another":
            driver = draw_scene(rng, Dance.random(rng, row.frames, FPS), row.canvas, row.subjects)
        skeleton = driver.poses.track(0)
        if row.skeleton != "aligned":
            skeleton = misplace(skeleton, rng, *SCALES)
        yield scene, all_dancing, skeleton, prompt


def error_ratio(video: np.ndarray, scene: Scene) -> float:
    """Score a video [T, H, W, 3], from 0 to 255, against a scene: 0 is the truth, and 1 is holding still."""
    return pixels.error_ratio(video, scene.frames, scene.reference)


def mean_and_error(values: Sequence[float]) -> str:
    """Format the mean with its standard error."""
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def share_of_arms(trials: Sequence[Trial]) -> float:
    """The share of all the trials' moved elbows and wrists that are drawn."""
    return float(np.concatenate([trial.arms_drawn() for trial in trials]).mean())


def _error(video: np.ndarray, truth: np.ndarray, where: np.ndarray | bool = True) -> float:
    return float(np.square(video.astype(float) - truth).mean(-1).mean(where=where))


def _changed(video: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where two videos differ in any frame: bool [H, W]."""
    return np.asarray((video != other).any((0, 3)))
