"""`codance synth` and `codance prepare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.files import check_writable_folder, printable
from codance.core.hub_names import DWPOSE, SAM


def synth(
    out: Annotated[Path, Option(help="A new folder for the cases.")],
    count: Annotated[int, Option(min=1, help="How many cases.")] = 32,
    subjects: Annotated[int, Option(min=1, max=32, help="Dancers in each.")] = 1,
    bystanders: Annotated[int, Option(min=0, max=32, help="Figures who stay still.")] = 0,
    frames: Annotated[int | None, Option(min=1, max=2000, help="At 16 fps. [default: 33, or all of --motion]")] = None,
    motion: Annotated[Path | None, Option(help="Keypoints to perform, in place of a random dance.")] = None,
    motion_fps: options.MotionFps = None,
    other_actions: Annotated[bool, Option("--other-actions", help="Waving, jumping and so on, as text data.")] = False,
    kind: Annotated[str | None, Option(help="person, robot, blob, bear or bird. [default: any but bird]")] = None,
    height: Annotated[int, Option(min=32, max=1280, help="In pixels.")] = 96,
    width: Annotated[int, Option(min=32, max=1280, help="In pixels.")] = 160,
    seed: Annotated[int, Option(min=0, help="The same seed draws the same cases.")] = 0,
) -> None:
    """Draw dancers, with exact poses, masks and true video."""
    from codance.data.synthetic.cases import synthesise
    from codance.data.synthetic.scenes import FPS
    from codance.media.canvas import Size

    poses = None
    if motion:
        from codance.pose.dwpose import DWPose
        from codance.pose.motion import read_motion

        poses = read_motion(motion, DWPose(DWPOSE), FPS, motion_fps, frames)
    synthesise(
        out, count, Size(height, width), subjects, bystanders, frames, poses, other_actions, seed, kind and kind.lower()
    )
    echo(f"Cases in {out}: {count}")


def prepare(
    source: Annotated[Path, Argument(help="A video, or a folder of videos, folders of frames or cases.")],
    out: Annotated[Path, Option(help="The dataset to make, resume or add to.")],
    poses: options.PosesFolder = None,
    task: Annotated[Literal["animation", "text"], Option(help="Text clips need captions but no poses.")] = "animation",
    fps: options.Fps = 16,
    folder_fps: options.FolderFps = 30,
    min_frames: Annotated[int, Option(min=1, help="Shorter clips are left out.")] = 9,
    max_short_side: options.MaxShortSide = 720,
    references: Annotated[int, Option(min=1, max=64, help="Reference frames with masks, per clip.")] = 4,
    clean: Annotated[bool, Option(help="Split at cuts, crop bars, and drop what is frozen, empty or a copy.")] = True,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    local_rank: options.LocalRank = 0,
) -> None:
    """Turn footage into a dataset to train on."""
    from codance.data.prepare.sources import find_sources

    check_writable_folder(out)
    sources = find_sources(source, poses)

    from codance.core.pages import REPORT
    from codance.data.prepare import datasets as preparation
    from codance.data.prepare.footage import Settings
    from codance.distributed.ranks import join_ranks
    from codance.pose.dwpose import DWPose
    from codance.subjects.masks import Segmenter

    settings = Settings(task, fps, folder_fps, min_frames, max_short_side, references, clean)
    with join_ranks() as ranks:
        segmenter = Segmenter(name=sam)
        estimator = None if poses else DWPose(dwpose)
        outcome = preparation.prepare(sources, out, settings, segmenter, estimator, ranks)
    if not ranks.is_first:
        return
    dataset, left_out, records = outcome.dataset, outcome.left_out, outcome.dataset.source_records()
    for each, name in outcome.names.items():
        path, record = printable(each.path), records.get(name)
        if name != each.name and path not in left_out:
            is_tagged = name.startswith(f"{each.name}-")
            why = f"has had other footage called {each.name}" if is_tagged else "has it under that name"
            echo(f"Named {path} {name}, as the dataset {why}", err=True)
        if record and record.clips and (record.cuts or record.dropped):
            echo(f"Edited {path}: {record.summary()}", err=True)
    report_left_out(left_out, len(sources), source)
    echo(f"Clips in {out}: {len(dataset.clips())} ({len(left_out)} left out). Check them in {out / REPORT}")


def report_left_out(reasons: Mapping[str, str], clips: int, source: Path) -> None:
    """Print why each clip was left out. It is an error if that was all of the `clips` that `source` holds."""
    for path, reason in reasons.items():
        echo(f"Left out {path}: {reason}", err=True)
    if len(reasons) == clips:
        raise CodanceError(f"no clip in {source} could be used")
