"""The subjects of a timed step: their mask, their skeletons, and the region that they move in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.model.conditioning import Region
from codance.model.tokens import latent_grid, needed_tokens, token_budget
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.subjects.region import motion_region
from codance.wan.backbone import Geometry

COUNT, MIN_SHARE = 3, 0.35  # of the tokens, that drawn dancers need


@dataclass(frozen=True)
class Dancers:
    labels: np.ndarray  # [H, W]
    poses: Poses

    @classmethod
    def draw(cls, frames: int, size: Size, geometry: Geometry) -> Self:
        """Three figures in a row, made larger until they need `MIN_SHARE` of the tokens."""
        rng, stage = np.random.default_rng(0), Size(96, 224)
        scene = draw_scene(rng, Dance.random(rng, frames, FPS), stage, COUNT)
        for margin in np.arange(stage.width, -stage.width / 2, -2):
            fit = Fit(stage, size, keep=(-margin, 0, stage.width + margin, stage.height), zoom=True)
            dancers = cls(fit.mask(scene.mask), scene.poses.fitted(fit))
            if needed_tokens(dancers.region(geometry).cells, dancers.poses, geometry).mean() >= MIN_SHARE:
                break
        return dancers

    @classmethod
    def read(cls, mask: Path, keypoints: Path, fps: float, frames: int, size: Size) -> Self:
        """Those of a real clip, whose first frame has that mask. A short clip plays forwards and then backwards."""
        labels, poses = read_mask(mask), read_poses(keypoints).with_fps(fps).resampled(FPS)
        poses = poses[np.pad(np.arange(len(poses)), (0, frames), "reflect")[:frames]]
        return cls(Fit(Size.of(labels), size).mask(labels), poses.fitted(Fit(poses.size, size)))

    def region(self, geometry: Geometry, unbinds: bool = False) -> Region:
        """With the budget that sampling gives it, or training, which leaves room for unbinding."""
        cells = motion_region(self.labels, self.poses, latent_grid(geometry))
        needed = needed_tokens(cells, self.poses, geometry)
        room = needed_tokens(np.zeros_like(cells), self.poses.lead(), geometry).sum() if unbinds else 0
        return Region(cells, token_budget(int(needed.sum() + room), needed.size))
