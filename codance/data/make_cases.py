"""A benchmark's cases, from videos of groups."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import atomic, write_text
from codance.core.ranks import Ranks
from codance.data.cases import TARGET_VIDEO, Case
from codance.data.footage import Settings, write_footage
from codance.data.sources import Source, name_clashes
from codance.media.pictures import write_picture
from codance.media.video import stream_video
from codance.pose.dwpose import DWPose
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt


def make_cases(
    sources: list[Source],
    out: Path,
    settings: Settings,
    frames: int | None,
    segment: Segmenter,
    estimator: DWPose | None,
    ranks: Ranks,
) -> dict[str, str]:
    """Returns why each source that was left out was. A case that is already there stays, since it may be corrected."""
    faults, clashes = [], name_clashes(sources)
    for source in tqdm(ranks.share(sources), "Making cases", unit="case", disable=not ranks.is_first):
        folder = out / source.name
        try:
            if source in clashes:
                raise CodanceError(clashes[source])
            if not folder.exists():
                with atomic(folder) as partial:
                    _write(source, Case(partial), settings, frames, segment, estimator)
            elif not Case(folder).find_target():
                raise CodanceError(f"{folder} is in the way, and is not a case")
        except ModelUnavailable:
            raise
        except (CodanceError, FileNotFoundError) as error:
            faults.append((str(source.path), describe(error).removeprefix(f"{source.path}: ")))
    return dict(sorted(ranks.gather(faults)))


def _write(
    source: Source, case: Case, settings: Settings, frames: int | None, segment: Segmenter, estimator: DWPose | None
) -> None:
    poses, _, _ = write_footage(source, video := case.folder / TARGET_VIDEO, settings, estimator, frames)
    assert poses
    if not poses.present[0].any():
        raise CodanceError("nobody has a skeleton in its first frame; trim it to start where the dancers show")
    subjects = Poses.join([poses.track(track) for track in np.flatnonzero(poses.present[0])])
    if latecomers := [poses.track(track) for track in np.flatnonzero(poses.present.any(0) & ~poses.present[0])]:
        write_poses(case.other_poses, Poses.join(latecomers))
    _, picture = next(stream_video(video))
    write_picture(case.reference, picture)
    write_picture(case.mask, segment(picture, skeleton_boxes(subjects, 0)))
    write_poses(case.poses, subjects)
    write_poses(case.reference_pose, subjects[:1])
    write_text(case.prompt_file, (source.read_caption() or counting_prompt(len(subjects.ids))) + "\n")
