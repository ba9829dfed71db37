"""The work of `codance zero-shot`: the first rank fits, and then each renders a shard of the frames. Both resume."""

import contextlib
import glob
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder
from codance.core.partials import remove_partials
from codance.data.unrecorded import plain_pictures
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.finishing.finish import Finish
from codance.finishing.options import ClipOptions
from codance.media.pictures import read_picture, write_picture
from codance.media.video import write_video
from codance.pose.keypoints import Poses
from codance.pose.preview import preview_poses
from codance.zero_shot.compose import ComposedImage, Composition, compose_dances
from codance.zero_shot.finish import plan_finish
from codance.zero_shot.fitted import FittedScene
from codance.zero_shot.model_files import ModelFiles
from codance.zero_shot.pipeline import MultiDanceZeroPipeline, to_frames
from codance.zero_shot.scene import Scene
from codance.zero_shot.settings import ZeroShotSettings

logger = logging.getLogger(__name__)

PREVIEW_PANELS = 3


@dataclass(frozen=True)
class Performance:
    """What is to be rendered in a scene."""

    poses: Poses  # every person's dance, on the canvas
    finish: Finish
    sound_start: float  # in seconds


@dataclass(frozen=True)
class PreparedScene:
    """A checked scene: its dances, any stored fit, and the composition unless that fit is finished."""

    performance: Performance
    stored_fit: FittedScene | None  # finished or not
    composition: Composition | None


def open_pipeline(model: str, controlnet: str | None, sam: str, dwpose: str) -> MultiDanceZeroPipeline:
    """Return a pipeline in the precision that suits this machine. No model is loaded yet."""
    dtype = torch.float16 if local_device().type == "cuda" else torch.float32
    return MultiDanceZeroPipeline(ModelFiles(model, controlnet), dtype, sam, dwpose)


def frames_folder(video: Path) -> Path:
    """Return the hidden folder beside a video in which its finished frames wait."""
    return video.with_name(f".{video.name}.frames")


def prepare_scene(
    pipeline: MultiDanceZeroPipeline,
    scene: Scene,
    settings: ZeroShotSettings,
    options: ClipOptions,
    fit_file: Path,
    preview: Path,
    output: OutputFolder,
) -> PreparedScene:
    """Check the scene and any fit in `fit_file`, and write the preview in `output`. Stable Diffusion does not load."""
    height, width = pipeline.canvas(scene)
    output.adopt(plain_pictures(glob.escape(preview.name), height, PREVIEW_PANELS * width))
    output.check_replaceable(preview)
    dances = scene.read_dances(pipeline.estimator, options.excerpt)
    stored_fit = pipeline.find_fit(scene, settings, fit_file)
    if stored_fit and stored_fit.is_finished:
        composition, reference = None, stored_fit.reference
    else:
        composition = pipeline.compose(scene)
        reference = composition.paste()
        if stored_fit and stored_fit.reference.resembles(reference):  # otherwise fitting starts again
            reference = stored_fit.reference
    poses = compose_dances(scene, dances, reference, options.excerpt)
    finish = plan_finish(scene, reference, poses, options, pipeline.files.vae_stride)
    with output.writing(preview) as partial:
        write_picture(partial, _draw_preview(reference, poses))
    logger.info("%d frames of %s; %s shows who stands where", len(poses), poses.size, preview)
    return PreparedScene(Performance(poses, finish, options.excerpt.start), stored_fit, composition)


def render_video(
    pipeline: MultiDanceZeroPipeline,
    scene: Scene,
    settings: ZeroShotSettings,
    fitted: FittedScene,
    fit_file: Path,
    performance: Performance,
    video: Path,
    frames: Path,
    output: OutputFolder,
    ranks: Ranks,
) -> None:
    """Render a frame for each pose, sharded over the ranks, and join them into `video`.

    `fitted` is the finished fit that `fit_file` holds. Finished frames wait in the folder `frames` of `output`. Each is
    named by a fingerprint of all that it is made from, so a later run finds them again, and a pose that repeats is
    rendered once.
    """
    poses, finish = performance.poses, performance.finish
    recipe = fingerprint(fit_file, settings.consistency.flat(), str(pipeline.dtype))
    files = [frames / f"{fingerprint(recipe, joints.tobytes())}.png" for joints in poses.joints]
    frame_numbers = {file: number for number, file in enumerate(files)}
    my_numbers = ranks.shard(list(frame_numbers.values()))
    if ranks.is_first:
        fingerprints = f"{glob.escape(frames.relative_to(output.folder).as_posix())}/{24 * '[0-9a-f]'}.png"
        output.adopt(plain_pictures(fingerprints, *pipeline.canvas(scene)))
    ranks.barrier()
    output.check_replaceable(*(files[number] for number in my_numbers))
    missing = [number for number in my_numbers if not files[number].is_file()]

    pictures = (picture for batch in pipeline.render(fitted, poses[missing], settings) for picture in to_frames(batch))
    for number, picture in zip(missing, pictures, strict=True):
        with output.writing(files[number]) as partial:
            write_picture(partial, picture)
    ranks.wait_for_files(files)
    ranks.barrier()
    if ranks.is_first:
        finished = finish(map(read_picture, files))
        write_video(video, finished, finish.fps, sound=scene.sound, sound_start=performance.sound_start)
        _remove_frames(frames, output)


def _remove_frames(folder: Path, output: OutputFolder) -> None:
    remove_partials(folder)
    for file in sorted(folder.iterdir()):
        output.remove(file)
    with contextlib.suppress(OSError):  # it holds something that was kept
        folder.rmdir()


def _draw_preview(reference: ComposedImage, poses: Poses) -> np.ndarray:
    """Three panels [H, 3W, 3]: the reference, its own pose on it, and the middle of the dances on it."""
    panels = [reference.picture]
    for shown in (reference.poses, poses[[len(poses) // 2]]):
        panels.append(next(preview_poses(shown, [reference.picture], max(shown.size))))
    return np.hstack(panels)
