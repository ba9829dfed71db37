"""Folders of drawn cases."""

from pathlib import Path

import numpy as np
from tqdm import trange

from codance.core.errors import CodanceError
from codance.core.files import list_folder
from codance.data.cases import write_case
from codance.data.drawn.dance import Dance
from codance.data.drawn.scenes import FPS, draw_scene
from codance.media.canvas import Size
from codance.pose.keypoints import Poses

DEFAULT_FRAMES = 33
MIN_PIXELS_PER_FIGURE = 16


def synthesise(
    out: Path,
    count: int,
    size: Size,
    subjects: int,
    bystanders: int = 0,
    frames: int | None = None,
    motion: Poses | None = None,
    other_actions: bool = False,
    seed: int = 0,
) -> None:
    """Each case is a function of the seed and its number alone."""
    if out.exists() and list_folder(out):
        raise CodanceError(f"{out}: is not empty; choose a new folder")
    if size.width < MIN_PIXELS_PER_FIGURE * (subjects + bystanders):
        raise CodanceError(f"{subjects + bystanders} figures do not fit in a width of {size.width} pixels")
    if motion is not None and other_actions:
        raise CodanceError("give --motion or --other-actions, not both")
    given, invent = None, Dance.other_action if other_actions else Dance.random
    if motion is not None:
        given = Dance.from_poses(motion.resampled(FPS).first(frames))
    for number in trange(count, desc="Drawing", unit="case"):
        rng = np.random.default_rng([seed, number])
        dance = given or invent(rng, frames or DEFAULT_FRAMES, FPS)
        write_case(out / f"{number:05}", draw_scene(rng, dance, size, subjects, bystanders))
