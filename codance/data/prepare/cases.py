"""Making a benchmark's cases from videos of groups."""

import math
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import printable, write_text
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder, claim_folder
from codance.core.schema import Record
from codance.data.cases import TARGET_VIDEO, Case
from codance.data.dataset import CRF
from codance.data.prepare.footage import Footage, Settings, load_estimator
from codance.data.prepare.sources import Source, name_clashes
from codance.distributed.ranks import Ranks
from codance.media.canvas import Fit, Size
from codance.media.pictures import write_picture
from codance.media.video import count_frames, stream_video, write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.pose.motion import estimate_video
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt

ORIGIN = ".source.json"
# Two encodings of one frame have fewer than this fraction of values that differ by more than this many levels of 255.
MAX_DIFFERING_FRACTION, NOISE_LEVELS = 0.001, 32


class CaseOrigin(Record):
    """Fingerprints of what a case was made from, kept in its folder."""

    footage: str
    options: str
    """Of the keypoints, the caption, and the settings that shape the true video."""


def make_cases(
    sources: list[Source],
    out: Path,
    settings: Settings,
    frames: int | None,
    segment: Segmenter,
    estimator: DWPose | None,
    ranks: Ranks,
) -> dict[str, str]:
    """Write a case in `out` for each source, and return the reason for each source that was left out, by its path.

    A case that is already there is never replaced, since it may have been corrected.
    """
    faults, clashes = [], name_clashes(sources)
    with claim_folder(out, ranks) as output:
        for source in tqdm(ranks.shard(sources), "Making cases", unit="case", disable=not ranks.is_first):
            case = Case(out / source.name)
            try:
                if source in clashes:
                    raise CodanceError(clashes[source])
                source.check_usable()
                origin = _origin_of(source, settings, frames)
                if case.folder.exists():
                    _check_is_made_from(case, source, origin, settings, output)
                    continue
                with output.creating(case.folder) as partial:
                    _write_case(source, Case(partial), settings, frames, segment, estimator)
                    origin.write(partial / ORIGIN)
            except ModelUnavailable:
                raise
            except (CodanceError, FileNotFoundError) as error:
                reason = describe(error).removeprefix(f"{source.path}: ")
                faults.append((printable(source.path), printable(reason)))
    return dict(sorted(ranks.gather(faults)))


def _origin_of(source: Source, settings: Settings, frames: int | None) -> CaseOrigin:
    shape = [float(settings.fps), float(settings.folder_fps), settings.max_short_side, frames]
    caption = source.caption or source.listed_caption
    return CaseOrigin(footage=fingerprint(source.footage), options=fingerprint(*source.poses, caption, shape))


def _check_is_made_from(
    case: Case, source: Source, origin: CaseOrigin, settings: Settings, output: OutputFolder
) -> None:
    """Refuse a source whose name is taken by anything but its own case."""
    target = case.find_target()
    if not target:
        raise CodanceError(f"{case.folder} is in the way, and is not a case")
    if not (case.folder / ORIGIN).exists():
        if not _shows_footage(target, source, settings, output):
            raise CodanceError(f"{case.folder} is a case of another video, rate or size; rename one, or delete it")
        return
    earlier = CaseOrigin.read(case.folder / ORIGIN)
    if earlier.footage != origin.footage:
        raise CodanceError(f"{case.folder} is a case of another video of this name; rename one")
    if earlier.options != origin.options:
        raise CodanceError(f"{case.folder} was made with other keypoints, caption or options; delete it to redo it")


def _shows_footage(target: Path, source: Source, settings: Settings, output: OutputFolder) -> bool:
    """Whether a case's true video has the source's frames, for a case that does not say what it was made from."""
    if target.is_dir():
        return False
    with output.scratch() as scratch:
        video = scratch / TARGET_VIDEO
        _write_target(Footage.read(source, replace(settings, task="text")), video, settings, count_frames(target))
        for ours, theirs in zip_longest(stream_video(video), stream_video(target)):
            if ours is None or theirs is None or ours[1].shape != theirs[1].shape:
                return False
            is_different = np.abs(ours[1].astype(np.int16) - theirs[1]) > NOISE_LEVELS
            if is_different.mean() > MAX_DIFFERING_FRACTION:
                return False
    return True


def _write_target(footage: Footage, video: Path, settings: Settings, frames: int | None) -> Fit:
    """Write the first `frames` of the footage, no larger than the settings allow. Returns how they were resized."""
    scale = min(1, settings.max_short_side / min(footage.size))
    fit = Fit(footage.size, Size(*(max(2, math.floor(side * scale / 2 + 1e-6) * 2) for side in footage.size)))
    ticks = range(len(footage.numbers))[:frames]
    pictures = (fit.picture(frame.pixels()) for frame in footage.frames(ticks))
    write_video(video, pictures, settings.fps, CRF, generated=False)
    return fit


def _write_case(
    source: Source, case: Case, settings: Settings, frames: int | None, segment: Segmenter, estimator: DWPose | None
) -> None:
    """The first frame is the reference, and whoever has a skeleton in it is a subject."""
    video = case.folder / TARGET_VIDEO
    if source.poses:
        footage = Footage.read(source, settings)
        assert footage.poses is not None
        poses = footage.poses[:frames]
        poses = poses.fitted(_write_target(footage, video, settings, len(poses)))
    else:
        estimator = load_estimator(estimator, source)
        _write_target(Footage.read(source, settings), video, settings, frames)
        poses = estimate_video(video, estimator, settings.fps)
    is_subject = poses.present[0]
    if not is_subject.any():
        raise CodanceError("nobody has a skeleton in its first frame; trim it to start where the dancers show")
    subjects = Poses.join([poses.track(track) for track in np.flatnonzero(is_subject)])
    latecomers = [poses.track(track) for track in np.flatnonzero(poses.present.any(0) & ~is_subject)]
    if latecomers:
        write_poses(case.other_poses, Poses.join(latecomers))
    _, picture = next(stream_video(video))
    write_picture(case.reference, picture)
    write_picture(case.mask, segment(picture, skeleton_boxes(subjects, 0)))
    write_poses(case.poses, subjects)
    write_poses(case.reference_pose, subjects[:1])
    write_text(case.prompt_file, (source.read_caption() or counting_prompt(len(subjects.ids))) + "\n")
