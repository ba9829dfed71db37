"""Reading keypoint files of any known format as `Poses`, and writing them in OpenPose's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pydantic_core

from codance.core.errors import CodanceError
from codance.core.files import atomic, list_folder
from codance.media.canvas import Size
from codance.pose.archives import unpacked
from codance.pose.arrays import frames_from_array
from codance.pose.detections import BadKeypoints, Frame, check_limits
from codance.pose.dialects import EXTREMITIES
from codance.pose.formats import KEYPOINT_SUFFIXES, WHAT_A_DANCE_IS, naming_faults, read_frames
from codance.pose.identity import link_changed_ids, separate_strangers
from codance.pose.keypoints import BODY, MAX_SIDE, MIN_CONFIDENCE, Poses
from codance.pose.numbering import ClipLookup, place_by_name
from codance.pose.skeletons import Skeletons
from codance.pose.track import follow

MAX_FRACTION = 2  # a joint may lie outside the canvas
DECIMALS = 3
# How a file from `write_poses` starts and ends, byte for byte.
_OUR_START = b'[{"version":1.3,"people":['
_OUR_END = re.compile(rb'\],"canvas_width":\d+,"canvas_height":\d+,"fps":[^,{}]+\}\]\s*\Z')
_OPENPOSE_FILE_NAME = re.compile(r"\d{12}_keypoints")


def read_poses(
    path: str | Path, size: Size | None = None, allow_nobody: bool = False, clip: ClipLookup | None = None
) -> Poses:
    """Read a keypoint file, or a folder or ZIP with one for each frame. The rate is None unless it records one.

    `size` stands in for a file that records no canvas; with neither, the canvas is put around the joints. `clip`
    describes the footage that the keypoints came from, if it is at hand, to settle what their frame numbers mean.
    """
    path = Path(path)
    with naming_faults(path):
        if path.is_dir():
            frames = _read_folder(path, clip)
        elif path.suffix.lower() == ".zip":
            with unpacked(path) as folder:
                frames = _read_folder(folder, clip)
        else:
            frames = read_frames(path, False, clip)
        return _to_poses(frames, size, allow_nobody, has_final_ids=_was_written_by_us(path))


def poses_from_array(array: np.ndarray, size: Size | None = None) -> Poses:
    """Read keypoints [T, P, J, 2 or 3] or [T, J, 2 or 3] as `read_poses` would read them from a .npy file."""
    with naming_faults("the motion's array"):
        if array.dtype.kind not in "fiu":
            raise BadKeypoints(f"holds {array.dtype}, not numbers")
        return _to_poses(frames_from_array(array, is_one_frame=False), size, allow_nobody=False, has_final_ids=False)


def write_poses(path: Path, poses: Poses) -> None:
    """Write a list of OpenPose frames, with ids, canvas and rate. Poses that could not be read back are refused."""
    skeletons = poses.skeletons
    starts = np.searchsorted(skeletons.frames, np.arange(len(poses) + 1))
    try:
        check_limits(len(poses), np.diff(starts).max(initial=0), len(skeletons.frames), len(poses.ids))
    except BadKeypoints as error:
        raise CodanceError(f"{path}: {error}") from error
    canvas = {"canvas_width": poses.size.width, "canvas_height": poses.size.height, "fps": poses.fps}

    with atomic(path) as partial, partial.open("wb") as file:
        file.write(b"[")
        for number, (start, stop) in enumerate(pairwise(starts)):
            joints = skeletons.joints[start:stop]
            joints = np.where(joints[..., 2:] >= MIN_CONFIDENCE, joints, 0).astype(float).round(DECIMALS)
            people = [
                _openpose_person(poses.ids[track], person)
                for track, person in zip(skeletons.tracks[start:stop], joints, strict=True)
                if person.any()
            ]
            if number:
                file.write(b",")
            file.write(pydantic_core.to_json({"version": 1.3, "people": people, **canvas}))
        file.write(b"]")


def gather_tracks(frames: list[Frame], size: Size, fps: float | None, origin: object) -> Poses:
    """Tell apart the people that an estimator found in each frame, in pixels. `origin` is named in a refusal."""
    with naming_faults(origin):
        skeletons, ids = _identify(*_gather(frames), size, fps)
    return Poses(skeletons, size, ids, fps)


def _to_poses(frames: list[Frame], size: Size | None, allow_nobody: bool, has_final_ids: bool) -> Poses:
    """Put the people of `frames`, which it empties, on tracks and on a canvas."""
    if not frames:
        raise BadKeypoints(f"holds no frames of keypoints. {WHAT_A_DANCE_IS}")
    size = next((frame.size for frame in frames if frame.size), size)
    fps = next((frame.fps for frame in frames if frame.fps), None)
    skeletons, ids = _gather(frames)
    frames.clear()  # they are as large as the skeletons
    _to_pixels(skeletons.joints, size)
    if ids is None or not has_final_ids:
        skeletons, ids = _identify(skeletons, ids, size, fps)
    check_limits(frames=skeletons.frame_count, dancers=len(ids))

    poses = Poses(skeletons, size or Size(1, 1), ids, fps)
    if poses.present.any():
        return poses if size else _on_canvas_around(poses)
    if allow_nobody:
        return poses
    raise BadKeypoints(f"nobody is in any of its {len(poses)} frames")


def _read_folder(folder: Path, clip: ClipLookup | None) -> list[Frame]:
    files = [file for file in list_folder(folder) if file.suffix.lower() in KEYPOINT_SUFFIXES]
    files = [file for file in files if file.suffix.lower() == ".json"] or files
    if len(files) == 1:
        return read_frames(files[0], False, clip)
    check_limits(frames=len(files))
    frames, skeleton_count = [], 0
    for file in files:
        found = read_frames(file, is_one_frame=True)
        if len(found) > 1:
            raise BadKeypoints("holds the keypoints of several clips; name one file")
        frames.append(found[0] if found else Frame())
        skeleton_count += len(frames[-1].ids)
        check_limits(skeletons=skeleton_count)
    names = [file.stem for file in files]
    counts_from_zero = all(_OPENPOSE_FILE_NAME.search(name) for name in names)
    return place_by_name(frames, names, clip, base=0 if counts_from_zero else None)


def _gather(frames: Sequence[Frame]) -> tuple[Skeletons, tuple[int, ...] | None]:
    """Put everyone in one table, with a track for each id, and return those ids.

    Unless everyone has an id of their own in every frame, the ids are None, and a track is only a place in the frame.
    """
    counts = [len(frame.ids) for frame in frames]
    check_limits(frames=len(frames), people=max(counts), skeletons=sum(counts))
    joints = np.zeros((sum(counts), max(frame.people.shape[1] for frame in frames), 3), np.float32)
    start = 0
    for frame in frames:
        count, joint_count, _ = frame.people.shape
        joints[start : start + count, :joint_count] = frame.people
        start += count
    numbers = np.repeat(np.arange(len(frames)), counts)

    if any(min(frame.ids, default=0) < 0 or len(set(frame.ids)) < len(frame.ids) for frame in frames):
        places = np.concatenate([np.arange(count) for count in counts])
        return Skeletons(joints, numbers, places, len(frames), max(counts)), None
    ids = tuple(sorted({person_id for frame in frames for person_id in frame.ids}))
    track_of = {person_id: track for track, person_id in enumerate(ids)}
    tracks = np.array([track_of[person_id] for frame in frames for person_id in frame.ids], int)
    return Skeletons(joints, numbers, tracks, len(frames), len(ids)).in_order(), ids


def _identify(
    skeletons: Skeletons, ids: tuple[int, ...] | None, size: Size | None, fps: float | None
) -> tuple[Skeletons, tuple[int, ...]]:
    """Make one track of each dancer. They keep their first id, or are numbered from 0 if there are no ids."""
    if ids is None:
        starts = np.searchsorted(skeletons.frames, np.arange(1, skeletons.frame_count))
        tracks = np.fromiter(chain.from_iterable(follow(np.split(skeletons.joints, starts))), int)
        skeletons = separate_strangers(replace(skeletons, tracks=tracks), size, fps)
    else:
        skeletons = link_changed_ids(skeletons, size, fps)
    used, tracks = np.unique(skeletons.tracks, return_inverse=True)
    new_ids = tuple(range(len(used))) if ids is None else tuple(ids[track] for track in used)
    return replace(skeletons, tracks=tracks, track_count=len(used)), new_ids


def _to_pixels(joints: np.ndarray, size: Size | None) -> None:
    """Scale, in place, each part of joints [N, J, 3] that is in fractions of the canvas: body, feet or either hand."""
    for part in (range(BODY), *EXTREMITIES.values()):
        points = joints[:, part[0] : part[-1] + 1]
        visible = points[..., 2] >= MIN_CONFIDENCE
        is_small = (np.abs(points[..., :2]) <= MAX_FRACTION).all(-1)
        if not visible.any() or is_small[visible].mean() < 0.9:
            continue
        if size is None:
            raise BadKeypoints("has joints as fractions, but no canvas; give it to `codance poses --canvas`")
        points[..., :2] *= (size.width, size.height)


def _was_written_by_us(path: Path) -> bool:
    """Whether `write_poses` made the file. Its ids are then final: masks and users' choices go by them."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(_OUR_START))
        file.seek(max(0, path.stat().st_size - 200))
        return start == _OUR_START and _OUR_END.search(file.read()) is not None


def _on_canvas_around(poses: Poses) -> Poses:
    low, high = poses.bounds()
    extent = high - low
    margin = 0.1 * extent.max() + 1
    width, height = (int(side + 2 * margin) for side in extent)
    if max(width, height) > MAX_SIDE:
        raise BadKeypoints(f"its joints are spread over more than the limit of {MAX_SIDE:,} pixels")
    return poses.moved(1, margin - low, Size(height, width))


def _openpose_person(person_id: int, joints: np.ndarray) -> dict[str, list]:
    person = {"person_id": [int(person_id)], "pose_keypoints_2d": joints[:BODY].ravel().tolist()}
    if len(joints) > BODY:
        for key, part in EXTREMITIES.items():
            if joints[part].any():
                person[key] = joints[part].ravel().tolist()
    return person
