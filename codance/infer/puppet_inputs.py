"""From what a user gives to puppets that are cut out and posed. This module does not import torch."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.finishing.finish import Finish
from codance.finishing.framing import frame_subjects
from codance.finishing.options import MAX_SIDE
from codance.infer.cast import read_cast
from codance.infer.options import VideoOptions
from codance.infer.prepared import PreparedInputs, frame
from codance.media.canvas import Fit, Size
from codance.media.pictures import Picture
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import BODY, Poses
from codance.pose.motion import Motion
from codance.pose.rigger import RIG_JOINTS
from codance.puppet.dancer import Dancer
from codance.puppet.stage import Puppet
from codance.subjects.choose import Subjects
from codance.subjects.choreography import (
    Assignment,
    Choreography,
    Placement,
    assign_to_figures,
    check_roles,
)
from codance.subjects.masks import Segmenter
from codance.subjects.roles import Role
from codance.subjects.scene import Scene, read_scene

logger = logging.getLogger(__name__)

PRESET = "superfast"  # x264's. At its default, encoding would take several times as long as drawing.
MIN_SUBJECT_PIXELS = 16  # a subject with fewer on the canvas has nothing to move


@dataclass(frozen=True)
class PreparedPuppets(PreparedInputs):
    """Puppets that are ready to be drawn. `poses` has their joints in every frame of the result."""

    puppets: list[Puppet]

    def __str__(self) -> str:
        count = f"{len(self.puppets)} puppets" if len(self.puppets) > 1 else "1 puppet"
        frames = f"{len(self.poses)} frames" if len(self.poses) > 1 else "1 frame"
        return f"{count}: {frames} of {self.poses.size} at {self.poses.fps:g} fps"


class PuppetPreprocessor:
    """Turns a user's picture, subjects and dance into `PreparedPuppets`. It is called as `Preprocessor` is."""

    def __init__(self, sam: str = SAM, dwpose: str = DWPOSE) -> None:
        self.segmenter, self.estimator = Segmenter(name=sam), DWPose(dwpose)

    def __call__(
        self,
        image: Picture,
        motion: Motion,
        mask: Picture | None,
        options: VideoOptions,
        roles: Mapping[int, Role] | None = None,
        reference_pose: Motion | None = None,
    ) -> PreparedPuppets:
        """Read and check a video's inputs, cut each subject into parts, and pose it for every frame."""
        options.check_for_puppets()
        subjects = Subjects(mask, options.box, options.point, pose=reference_pose, drawings_first=True)
        scene = read_scene(image, subjects, self.segmenter, self.estimator, MAX_SIDE**2)
        assert scene.labels is not None
        check_roles(roles or {}, scene.labels)
        size = Size.of(scene.source)
        canvas = Size(options.height, options.width) if options.height and options.width else size.within(MAX_SIDE)
        fit = frame_subjects(size, canvas, scene.labels)

        cast = read_cast(motion, roles or {}, options, self.estimator, fps=None)
        assignments = assign_to_figures(scene, cast, options.retarget, fit)
        assert cast.dance.fps
        finish = Finish.of(len(cast.dance), cast.dance.fps, options, view=Fit(canvas, canvas))
        puppets = _make_puppets(scene, assignments, fit, finish)
        choreography = Choreography(Placement.RETARGETED, _tracks(puppets, canvas, finish.fps), is_placed=True)
        prepared = frame(scene, choreography, fit, replace(finish, model_fps=finish.fps, preset=PRESET))
        return PreparedPuppets(**vars(prepared), puppets=list(puppets.values()))


def _make_puppets(scene: Scene, assignments: dict[int, Assignment], fit: Fit, finish: Finish) -> dict[int, Puppet]:
    """A puppet of each subject on the canvas, by its number."""
    assert scene.source_labels is not None
    # Where the canvas is larger than the picture, the picture's edges are repeated, but not its subjects.
    picture, labels = fit.picture(scene.source), fit.mask(scene.source_labels) * fit.covered()
    areas, puppets = np.bincount(labels.ravel(), minlength=max(assignments) + 1), {}
    for number, (joints, track, placement) in assignments.items():
        if areas[number] < MIN_SUBJECT_PIXELS:
            logger.warning("Subject %d is too small to move in a video of %s", number, fit.canvas)
            continue
        dancer = Dancer.of(track, finish.frames, finish.fps)
        puppets[number] = Puppet.of(picture, labels, number, joints, dancer, as_given=placement is Placement.AS_GIVEN)
        if stuck := puppets[number].armature.stuck_arms:
            logger.info(
                "Subject %d's %s cannot be cut free, and will only sway; `codance rig` shows the cut", number, stuck
            )
    if not puppets:
        raise CodanceError("no subject is large enough to move")
    return puppets


def _tracks(puppets: dict[int, Puppet], canvas: Size, fps: float) -> Poses:
    """The puppets' joints as they are drawn."""
    points = np.stack([puppet.joints for puppet in puppets.values()], axis=1)
    keypoints = np.zeros((*points.shape[:2], BODY, 3), np.float32)
    keypoints[:, :, :RIG_JOINTS] = np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1)
    return Poses(keypoints, canvas, tuple(number - 1 for number in puppets), fps)
