"""How a scene's frames become its clip. The options come after the fit, so one fit serves them all."""

from dataclasses import replace

import numpy as np

from codance.finishing.compositing import Background
from codance.finishing.finish import Finish
from codance.finishing.framing import frame_subjects
from codance.finishing.options import ClipOptions
from codance.media.canvas import Fit, Size
from codance.media.pictures import read_picture
from codance.pose.keypoints import Poses
from codance.subjects.region import Grid, motion_region
from codance.subjects.scene import WORKING_SIDE
from codance.zero_shot.compose import ComposedImage
from codance.zero_shot.scene import Scene


def plan_finish(scene: Scene, reference: ComposedImage, poses: Poses, options: ClipOptions, vae_stride: int) -> Finish:
    """For the frames of `poses`. A background that is kept is the scene's own picture, with nobody pasted on it."""
    canvas = Size.of(reference.picture)
    height, width = options.height or scene.height, options.width or scene.width
    view = frame_subjects(canvas, Size(height or canvas.height, width or canvas.width), reference.labels)
    finish = Finish.of(len(poses), scene.fps, options, view)
    if options.background != "keep":
        return finish

    picture = read_picture(scene.background)
    size = Size.of(picture)
    to_canvas = Fit(size, canvas)
    to_result = to_canvas.then(view) if height else Fit(size, size.within(WORKING_SIDE))
    grid = Grid(time_stride=1, cell=vae_stride)
    region = motion_region(reference.labels, poses, grid)
    return replace(finish, background=Background.of(picture, np.zeros(canvas), to_result, to_canvas, region, grid))
