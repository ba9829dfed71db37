"""Write folders of drawn cases, as `codance synth` does."""

from pathlib import Path

import numpy as np
from tqdm import trange

from codance.core.errors import CodanceError
from codance.core.files import list_folder
from codance.core.ownership import claim_folder
from codance.data.cases import write_case
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import KINDS, UNSEEN_KINDS
from codance.data.synthetic.scenes import FPS, draw_scene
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
    kind: str | None = None,
) -> None:
    """Draw `count` cases into the empty folder `out`. Each is a function of the seed and its number alone.

    The subjects perform `motion`, an action that is not a dance if `other_actions` is set, or else a random dance.
    """
    if kind is not None and kind not in KINDS | UNSEEN_KINDS:
        raise CodanceError(f"there is no kind of figure called {kind}, only {', '.join(KINDS | UNSEEN_KINDS)}")
    if size.width < MIN_PIXELS_PER_FIGURE * (subjects + bystanders):
        raise CodanceError(f"{subjects + bystanders} figures do not fit in a width of {size.width} pixels")
    if motion is not None and other_actions:
        raise CodanceError("give --motion or --other-actions, not both")
    given_dance = None if motion is None else Dance.from_poses(motion.resampled(FPS).first(frames))
    invent_dance = Dance.other_action if other_actions else Dance.random

    with claim_folder(out) as output:
        if list_folder(out):
            raise CodanceError(f"{out}: is not empty; choose a new folder")
        for number in trange(count, desc="Drawing", unit="case"):
            rng = np.random.default_rng([seed, number])
            dance = given_dance or invent_dance(rng, frames or DEFAULT_FRAMES, FPS)
            with output.creating(out / f"{number:05}") as partial:
                write_case(partial, draw_scene(rng, dance, size, subjects, bystanders, kind))
