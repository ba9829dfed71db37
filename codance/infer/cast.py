"""Reading a video's dances as its options say."""

from collections.abc import Mapping
from functools import partial

from codance.infer.options import VideoOptions
from codance.pose.dwpose import DWPose
from codance.pose.motion import Motion, read_motion
from codance.subjects.choreography import Cast
from codance.subjects.roles import Role


def read_cast(
    motion: Motion, roles: Mapping[int, Role], options: VideoOptions, estimator: DWPose, fps: float | None
) -> Cast:
    """Read the main dance at `fps`, or for None at its own rate. The roles' own are then read at the same rate."""
    read = partial(read_motion, estimator=estimator, excerpt=options.excerpt, needs_rate=True)
    dance = read(motion, fps=fps, given_fps=options.motion_fps, frames=options.frames, sound=options.sound)
    return Cast(dance, roles, partial(read, fps=dance.fps, default_fps=options.motion_fps))
