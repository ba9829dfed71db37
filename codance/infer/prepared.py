"""The third step from picture to clip: one video's inputs, read, checked and laid on the model's canvas."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from codance.finishing.compositing import Background
from codance.finishing.finish import Finish
from codance.infer.options import VideoOptions
from codance.media.canvas import Fit
from codance.media.pictures import Picture
from codance.pose.keypoints import Poses
from codance.pose.motion import Motion
from codance.subjects.choreography import Choreography, Placement
from codance.subjects.roles import Role
from codance.subjects.scene import Scene


@dataclass(frozen=True)
class PreparedInputs:
    """What the model is shown for one video. All but the `whole_` fields are on the model's canvas."""

    picture: np.ndarray  # [H, W, 3], uint8
    labels: np.ndarray | None  # [H, W], each subject's number on its pixels; None if the prompt chooses them
    prompt: str
    poses: Poses
    reference_pose: Poses  # one frame
    fit: Fit  # from the user's picture to the canvas
    whole_picture: np.ndarray  # before any crop, and at most 1,920 pixels on its long side
    whole_labels: np.ndarray | None  # at that size
    is_placed: bool  # each subject has a skeleton of its own, which stands on it
    finish: Finish

    @property
    def background(self) -> Background | None:
        """The picture that is kept, or None if whole frames are generated."""
        return self.finish.background

    def __str__(self) -> str:
        poses, labels = self.poses, self.labels
        where = "with no mask" if labels is None else f"in {(labels > 0).mean():.0%} of the picture"
        skeletons = f"\nThe model gets {len(poses.ids)} skeletons" if len(poses.ids) > 1 else ""
        if len(poses.ids) == 1 and not self.is_placed:
            skeletons = "\nOne skeleton drives every subject, wherever it stands; --retarget puts one on each"
        kept = ""
        if self.background is not None:
            fraction = self.background.region.mean()
            kept = f"\n{fraction:.0%} of a frame is generated on average, and blended into the picture"
        if not self.finish.changes_nothing:
            kept += f"\nThe result has {self.finish.frames} frames of {self.finish.size} at {self.finish.fps:g} fps"
        rate = f" at {poses.fps:g} fps" if poses.fps else ""
        return f'"{self.prompt}", {where}: {len(poses)} frames of {poses.size}{rate}{kept}{skeletons}'


Preprocess = Callable[
    [Picture, Motion, Picture | None, VideoOptions, Mapping[int, Role], Motion | None], PreparedInputs
]
"""A model's way from a picture, a dance, a mask, options, roles and a reference pose to its inputs."""


def frame(scene: Scene, choreography: Choreography, fit: Fit, finish: Finish) -> PreparedInputs:
    """Lay a scene on the canvas that its choreography is on."""
    poses = choreography.poses
    if choreography.placement is Placement.RETARGETED:
        # A subject whose pose is not known is taken to be as its dance starts.
        known = {number - 1: pose.fitted(fit) for number, pose in scene.known_poses.items()}
        pose = Poses.join([known.get(each, poses.track(track)[:1]) for track, each in enumerate(poses.ids)])
    else:
        pose = poses[:1] if scene.pose is None else scene.pose.fitted(fit)
    return PreparedInputs(
        picture=fit.picture(scene.source),
        labels=None if scene.source_labels is None else fit.mask(scene.source_labels),
        prompt=scene.prompt,
        poses=poses,
        reference_pose=pose,
        fit=fit,
        whole_picture=scene.picture,
        whole_labels=scene.labels,
        is_placed=choreography.is_placed,
        finish=finish,
    )
