"""The second tab's work: people from their own pictures, placed on a background, by MultiDance-Zero.

The browser lays the cut-outs on the background itself, so that moving a slider needs no request.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import Field

from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder
from codance.core.progress import check_in
from codance.core.schema import Schema
from codance.distributed.ranks import Ranks
from codance.finishing.options import ClipOptions
from codance.infer import MultiDanceZeroPipeline, Scene, ZeroShotSettings
from codance.media.canvas import Fit, Size
from codance.media.pictures import read_picture, write_picture
from codance.ui.animate import SubjectRole
from codance.ui.dances import ReadDance
from codance.ui.files import Files
from codance.ui.jobs import Result
from codance.zero_shot.cutout import find_mask, read_given_pose
from codance.zero_shot.job import frames_folder, prepare_scene, render_video

SHOWN_SIDE = 1024


class BackgroundRequest(Schema):
    """A scene's background, by its id."""

    picture: str


class CutOutRequest(Schema):
    """A person's picture, with any mask and keypoints of it. All are given by id."""

    picture: str
    mask: str | None = None
    pose: str | None = None


class PersonRequest(SubjectRole):
    """One person of the form. The mask is the one that `cut_out` found."""

    picture: str
    mask: str
    pose: str | None = None
    dance: ReadDance
    across: float
    down: float
    height: float


class SceneRequest(ClipOptions):
    """The second tab's form."""

    picture: str
    prompt: str = ""
    people: list[PersonRequest] = Field(min_length=1)
    settings: str = ""

    def scene(self, files: Files) -> Scene:
        """The scene that it describes, with the first dance's sound."""
        people = [
            person.model_dump(include={"height", "dancer", "mirror"})
            | {"image": files[person.picture], "mask": files[person.mask], "pose": files.optional(person.pose)}
            | {"motion": files[person.dance.keypoints], "at": (person.across, person.down), "delay": person.delay or 0}
            for person in self.people
        ]
        values = {"background": files[self.picture], "prompt": self.prompt, "people": people}
        return Scene.parse(values | {"sound": files.optional(self.people[0].dance.sound)}, "page")

    def zero_shot_settings(self) -> ZeroShotSettings:
        """The settings that it gives."""
        return ZeroShotSettings.from_arguments(self.settings.split())


def show_background(request: BackgroundRequest, files: Files, pipeline: MultiDanceZeroPipeline) -> Result:
    """Return the address of the background, cropped to the shape that the model gives it."""
    picture = read_picture(files[request.picture], SHOWN_SIDE**2)
    canvas = pipeline.files.canvas(Size.of(picture), None, None)
    shown = Size(*(round(side * SHOWN_SIDE / max(canvas)) for side in canvas))
    _, file = files.new("background.png")
    write_picture(file, Fit(Size.of(picture), shown).picture(picture))
    return {"preview": files.url(file)}


def cut_out(request: CutOutRequest, files: Files, pipeline: MultiDanceZeroPipeline) -> Result:
    """Find the person in a picture. Returns their mask's id, and the address of a transparent picture of them."""
    picture = read_picture(files[request.picture])
    pose = read_given_pose(files.optional(request.pose), Size.of(picture), pipeline.estimator)
    mask = 255 * find_mask(files[request.picture], files.optional(request.mask), pose, pipeline.segmenter)
    mask_id, mask_file = files.new("mask.png")
    write_picture(mask_file, mask)

    left, top, width, height = cv2.boundingRect(mask)
    rgba = np.dstack([picture, mask])[top : top + height, left : left + width]
    _, preview = files.new("person.png")
    write_picture(preview, cv2.resize(rgba, Size.of(rgba).within(SHOWN_SIDE)[::-1], interpolation=cv2.INTER_AREA))
    return {"mask": mask_id, "preview": files.url(preview)}


def fit_and_render(request: SceneRequest, files: Files, pipeline: MultiDanceZeroPipeline, out: Path) -> None:
    """Make the video, and write it to `out`. Another dance, or a run after Cancel, finds the fit beside it again."""
    scene, settings = request.scene(files), request.zero_shot_settings()
    name = fingerprint(scene.fingerprint(), settings.fit.flat(), pipeline.files.fingerprint)
    fit_file = out.parent / f"fits/{name}.safetensors"
    _, preview = files.new("preview.png")
    pipeline.estimator.try_again()
    # The keypoints are already those of the chosen part, so only the sound starts late.
    options = request.model_copy(update={"start": None})
    prepared = prepare_scene(pipeline, scene, settings, options, fit_file, preview, OutputFolder(preview.parent))
    performance = replace(prepared.performance, sound_start=request.excerpt.start)

    frames = frames_folder(fit_file.with_suffix(".mp4"))
    output = OutputFolder(out.parent)
    with pipeline.networks.unet.register_forward_pre_hook(check_in):
        fitted = pipeline.finish_fit(scene, settings, fit_file, prepared.stored_fit, prepared.composition)
        render_video(pipeline, scene, settings, fitted, fit_file, performance, out, frames, output, Ranks())
