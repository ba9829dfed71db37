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
    Cast,
    Choreography,
    Placement,
    check_roles,
    choose_placement,
    choreograph,
    starting_rig,
)
from codance.subjects.masks import Segmenter
from codance.subjects.matching import first_frame_if_own, match_to_subjects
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
        return f"{count}: {len(self.poses)} frames of {self.poses.size} at {self.poses.fps:g} fps"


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
        choreography = choreograph(scene, cast, Placement.RETARGETED, fit, fit, as_drawn=True)
        given = _given_tracks(scene, cast, options.retarget)
        assert cast.dance.fps
        finish = Finish.of(len(cast.dance), cast.dance.fps, options, view=Fit(canvas, canvas))
        prepared = frame(scene, choreography, fit, replace(finish, model_fps=finish.fps, preset=PRESET))
        return _with_puppets(prepared, scene, choreography, given)


def _given_tracks(scene: Scene, cast: Cast, retargets: bool | None) -> dict[int, Poses]:
    """The tracks that subjects follow just as they are, by subject. The other subjects follow retargeted ones."""
    assert scene.labels is not None
    size, dance = Size.of(scene.labels), cast.dance
    standing = match_to_subjects(dance[:1].fitted(Fit(size, size)), scene.labels)
    tracks = {number: dance.track(dance.ids.index(pose.ids[0])) for number, pose in standing.items()}
    if choose_placement(scene, cast, retargets, default=Placement.LEAD) is Placement.AS_GIVEN:
        return tracks
    is_a_still_of_the_dance = tracks.keys() == scene.rigs.keys() and all(
        first_frame_if_own(each, scene.labels, number, scene.rigs[number].joints) for number, each in tracks.items()
    )
    return tracks if is_a_still_of_the_dance and not (cast.roles or retargets) else {}


def _with_puppets(
    prepared: PreparedInputs, scene: Scene, retargeted: Choreography, given: dict[int, Poses]
) -> PreparedPuppets:
    """Make a puppet of each subject on the canvas."""
    fit, finish, labels = prepared.fit, prepared.finish, prepared.labels
    assert labels is not None
    scale = fit.scale * fit.source.width / scene.picture.shape[1]
    areas, puppets = np.bincount(labels.ravel(), minlength=max(scene.rigs) + 1), {}
    for index, number in enumerate(scene.rigs):
        if areas[number] < MIN_SUBJECT_PIXELS:
            logger.warning("Subject %d is too small to move in a video of %s", number, fit.canvas)
            continue
        rig = starting_rig(scene, number, given[number]) if number in given else retargeted.rigs[number]
        joints = rig.joints * scale + complex(*fit.offset)
        own = given[number].fitted(fit) if number in given else retargeted.poses.track(index)
        dancer = Dancer.of(own, finish.frames, finish.fps)
        puppets[number] = Puppet.of(prepared.picture, labels, number, joints, dancer, as_given=number in given)
    if not puppets:
        raise CodanceError("no subject is large enough to move")

    points = np.stack([puppet.joints for puppet in puppets.values()], axis=1)
    keypoints = np.zeros((*points.shape[:2], BODY, 3), np.float32)
    keypoints[:, :, :RIG_JOINTS] = np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1)
    poses = Poses(keypoints, fit.canvas, tuple(number - 1 for number in puppets), finish.fps)
    return PreparedPuppets(**vars(replace(prepared, poses=poses)), puppets=list(puppets.values()))
