"""Keypoint files in, in any known format, and out in OpenPose's."""

import json
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import list_folder, write_text
from codance.media.canvas import Size
from codance.pose.formats import EXTREMITIES, KEYPOINT_SUFFIXES, MAX_PEOPLE, MAX_SKELETONS, Frame, read_frames
from codance.pose.keypoints import BODY, WHOLE_BODY, Poses
from codance.pose.track import follow


def read_poses(path: str | Path, size: Size | None = None, allow_nobody: bool = False) -> Poses:
    """`size` stands in for a file that records no canvas; with neither, the canvas is put around the joints."""
    path = Path(path)
    files = (
        [file for file in list_folder(path) if file.suffix.lower() in KEYPOINT_SUFFIXES] if path.is_dir() else [path]
    )
    files = [file for file in files if file.suffix.lower() == ".json"] or files
    parts = [read_frames(file, is_one_frame=len(files) > 1) for file in files]
    if len(parts) > 1 and max(map(len, parts)) > 1:
        raise CodanceError(f"{path}: holds the keypoints of several clips; name one file")
    frames = [frame for part in parts for frame in part]
    if not frames:
        raise CodanceError(f"{path}: holds no frames of keypoints")

    size = frames[0].size or size
    poses = gather_tracks(frames, size or Size(1, 1), frames[0].fps, path)
    if not poses.present.any():
        if allow_nobody:
            return poses
        raise CodanceError(f"{path}: nobody is in any of its {len(poses)} frames")
    points = poses.joints[poses.visible][:, :2]
    are_fractions = np.abs(points).max() <= 2
    if size is None and are_fractions:
        raise CodanceError(f"{path}: has joints as fractions, but no canvas; give it to `codance poses --canvas`")
    if size is None:
        low, extent = points.min(0), np.ptp(points, axis=0)
        margin = 0.1 * extent.max() + 1
        return poses.moved(1, margin - low, Size(*(int(side + 2 * margin) for side in extent[::-1])))
    if are_fractions:
        poses.joints[..., :2] *= size[::-1]
    return poses


def write_poses(path: Path, poses: Poses) -> None:
    canvas = {"canvas_width": poses.size.width, "canvas_height": poses.size.height, "fps": poses.fps}

    def entry(person_id: int, joints: np.ndarray) -> dict[str, list]:
        parts = {key: joints[places] for key, places in EXTREMITIES.items() if len(joints) > BODY}
        parts = {"pose_keypoints_2d": joints[:BODY]} | {key: part for key, part in parts.items() if part.any()}
        return {"person_id": [person_id]} | {key: part.ravel().tolist() for key, part in parts.items()}

    frames = [
        [entry(person_id, person) for person_id, person in zip(poses.ids, frame, strict=True) if person.any()]
        for frame in np.where(poses.visible[..., None], poses.joints, 0).astype(float).round(3)
    ]
    entries = [{"version": 1.3, "people": people, **canvas} for people in frames]
    write_text(path, json.dumps(entries, separators=(",", ":")))


def gather_tracks(frames: list[Frame], size: Size, fps: float | None, origin: object) -> Poses:
    """By their ids where every frame has them, and otherwise by following each person."""
    most = max(len(frame.ids) for frame in frames)
    if most > MAX_PEOPLE:
        raise CodanceError(f"{origin}: {most} people in a frame is over the limit of {MAX_PEOPLE}")
    frame_ids = [frame.ids for frame in frames]
    has_ids = not any(min(ids, default=0) < 0 or len(set(ids)) < len(ids) for ids in frame_ids)
    all_ids = sorted(set().union(*frame_ids)) if has_ids else list(range(most))
    if len(frames) * len(all_ids) > MAX_SKELETONS:
        raise CodanceError(f"{origin}: {len(frames)} frames x {len(all_ids)} tracks is over {MAX_SKELETONS:,}")

    track_of = {person_id: track for track, person_id in enumerate(all_ids)}
    count = WHOLE_BODY if any(frame.people[:, BODY:].any() for frame in frames) else BODY
    joints = np.zeros((len(frames), len(all_ids), count, 3), np.float32)
    people = [frame.people for frame in frames]
    for number, ids in enumerate(frame_ids if has_ids else follow(people)):
        joints[number, [track_of[person_id] for person_id in ids]] = people[number][:, :count]
    return Poses(joints, size, tuple(all_ids), fps)
