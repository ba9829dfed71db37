"""The whole method in a minute, on drawings: new clips, a short fine-tune, and a group led by one stray skeleton."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

from codance.core.files import list_folder
from codance.core.ownership import OutputFolder, claim_folder
from codance.data.cases import Case, write_case
from codance.data.prepare.datasets import prepare
from codance.data.prepare.footage import Settings
from codance.data.prepare.sources import find_sources
from codance.data.synthetic.cases import synthesise
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.media.pictures import GENERATED
from codance.media.signatures import is_generated_gif, is_generated_video
from codance.media.video import write_video
from codance.model.unbind import misplace
from codance.pose.draw import draw_poses
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.masks import Segmenter
from codance.train.config import TrainConfig
from codance.train.run import Run
from codance.train.trainer import train

SIZE = Size(96, 160)
SEED = 16  # its figures stand apart, and show against their background
CLIPS, CLIP_FRAMES, STEPS = 24, 18, 20
DANCE_FRAMES = 49
ZOOM, TITLE_HEIGHT, MARGIN = 2, 24, 2
CASES, DATASET, RUN, GROUP, SKELETON = "cases", "dataset", "run", "group", "skeleton.json"


def run_demo(video: Path) -> None:
    """Run the demo, writing everything beside `video`. Running it again reuses the clips and the adapter."""
    folder, gif = video.parent, video.with_suffix(".gif")
    with claim_folder(folder, recognise=partial(_recognise, folder)) as output:
        if not _has_demo_cases(output):
            output.check_absent(folder / CASES, folder / DATASET, folder / RUN)
        inputs = _inputs_to_write(output)
        output.check_replaceable(video, gif, *inputs)
        pipeline = CoDancePipeline.from_pretrained(_fine_tune(output)).to(local_device())

        rng = np.random.default_rng(SEED)
        scene = draw_scene(rng, Dance.random(rng, DANCE_FRAMES, FPS), SIZE, subjects=3, bystanders=1)
        skeleton = misplace(scene.poses.track(0), rng, min_scale=1.2, max_scale=1.5)
        if folder / GROUP in inputs:
            with output.writing(folder / GROUP) as path:
                write_case(path, scene)
        if folder / SKELETON in inputs:
            with output.writing(folder / SKELETON) as path:
                write_poses(path, skeleton)

        frames, fps = _animate(pipeline, scene, skeleton)
        with output.writing(video) as path:
            write_video(path, frames, fps)
        with output.writing(gif) as path:
            frames[0].save(
                path, save_all=True, append_images=frames[1:], duration=1000 / fps, loop=0, comment=GENERATED
            )


def _has_demo_cases(output: OutputFolder) -> bool:
    """Whether the demo has drawn its clips here, so that the dataset and the run are its own too."""
    cases = output.folder / CASES
    if output.has_record(cases):
        return True
    names = [f"{number:05}" for number in range(CLIPS)]
    if not cases.is_dir() or [entry.name for entry in list_folder(cases)] != names:
        return False
    first = Case(cases / names[0])
    return first.bystanders.is_file() and len(list(first.folder.glob("target/*.png"))) == CLIP_FRAMES


def _inputs_to_write(output: OutputFolder) -> list[Path]:
    """The group and its skeleton, less any that a finished demo left without a checksum. Those stay as they are."""
    inputs = [output.folder / GROUP, output.folder / SKELETON]
    if not (_has_demo_cases(output) and Case(output.folder / GROUP).reference.is_file()):
        return inputs
    return [path for path in inputs if output.has_record(path) or not path.exists()]


def _recognise(folder: Path, path: Path) -> bool:
    """Whether a video or GIF that has no checksum on record is an earlier demo's."""
    return _has_demo_cases(OutputFolder(folder)) and (is_generated_video(path) or is_generated_gif(path))


def _fine_tune(output: OutputFolder) -> Path:
    """Draw clips, prepare them and train on them, as far as that is not yet done. Returns the adapter's folder."""
    cases, dataset, run = output.folder / CASES, output.folder / DATASET, Run(output.folder / RUN)
    if run.is_finished():
        return run.adapter
    if not (cases.is_dir() and list_folder(cases)):
        with output.writing(cases) as path:
            synthesise(path, CLIPS, SIZE, subjects=2, bystanders=1, frames=CLIP_FRAMES, seed=SEED)
    settings = Settings("animation", FPS, FPS, min_frames=CLIP_FRAMES, max_short_side=SIZE.height, references=1)
    prepare(find_sources(cases), dataset, settings, Segmenter(local_device()), None, Ranks())
    arguments = ["nano-finetune", f"data.animation={dataset}", f"steps={STEPS}", f"output={run.folder}"]
    return train(TrainConfig.from_arguments(arguments))


def _animate(pipeline: CoDancePipeline, scene: Scene, skeleton: Poses) -> tuple[list[Image.Image], float]:
    """Return frames that show the inputs beside the result, and their frame rate."""
    animation = pipeline(scene.reference, skeleton, scene.mask, generator=torch.Generator().manual_seed(SEED))
    results = (animation.frames[0] * 255).round().astype(np.uint8)
    drawings = draw_poses(skeleton, pipeline.config.model.drawing)
    frames = [
        _side_by_side({"picture": scene.reference, "mask": scene.mask > 0, "skeleton": drawing, "result": result})
        for drawing, result in zip(drawings, results, strict=True)
    ]
    return frames, animation.fps


def _side_by_side(pictures: dict[str, np.ndarray]) -> Image.Image:
    """Enlarge pictures and set them in a row, each under its title."""
    panels = []
    for title, pixels in pictures.items():
        zoomed = ImageOps.scale(Image.fromarray(pixels).convert("RGB"), ZOOM)
        panel = ImageOps.expand(zoomed, (MARGIN, TITLE_HEIGHT, MARGIN, 0), "white")
        ImageDraw.Draw(panel).text((panel.width / 2, TITLE_HEIGHT / 2), title, "black", anchor="mm", font_size=16)
        panels.append(np.array(panel))
    return Image.fromarray(np.hstack(panels))
