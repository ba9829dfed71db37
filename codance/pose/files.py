"""Keypoint files: OpenPose's JSON, as one list of frames or a folder with a file for each."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from codance.core.errors import CodanceError
from codance.core.files import list_folder, read_text, write_text
from codance.media.canvas import Size
from codance.media.pictures import PICTURE_SUFFIXES
from codance.media.video import VIDEO_SUFFIXES
from codance.pose.keypoints import JOINTS, Poses

# Where our joints are in each layout, by its number of joints: OpenPose's COCO model and its BODY_25.
LAYOUTS = {18: list(range(18)), 25: [*range(8), *range(9, 19)]}
MAX_SKELETONS = 2_000_000  # frames times tracks
MAX_SIDE = 65_536


class _Person(BaseModel):
    person_id: list[int] | int = -1
    pose_keypoints_2d: list[float | None] | None

    @property
    def id(self) -> int:
        return self.person_id if isinstance(self.person_id, int) else next(iter(self.person_id), -1)


class _Frame(BaseModel):
    people: list[_Person]
    canvas_height: int | None = Field(None, gt=0, le=MAX_SIDE)
    canvas_width: int | None = Field(None, gt=0, le=MAX_SIDE)
    fps: float | None = Field(None, gt=0, allow_inf_nan=False)


def read_poses(path: str | Path, size: Size | None = None) -> Poses:
    """`size` stands in for a file that records no canvas; with neither, the canvas is put around the joints."""
    path = Path(path)
    if path.suffix.lower() in VIDEO_SUFFIXES | PICTURE_SUFFIXES:
        raise CodanceError(f"{path}: codance does not estimate poses; give keypoints as OpenPose JSON")
    entries = list_folder(path) if path.is_dir() else [path]
    files = [file for file in entries if file.suffix.lower() == ".json"] or entries[:1]
    parts = [_read_frames(file) for file in files]
    if len(parts) > 1 and max(map(len, parts)) > 1:
        raise CodanceError(f"{path}: holds the keypoints of several clips; name one file")
    frames = [frame for part in parts for frame in part]
    if not frames:
        raise CodanceError(f"{path}: holds no frames of OpenPose JSON")

    joints, ids = _tracks(frames, path)
    first = frames[0]
    if first.canvas_height and first.canvas_width:
        size = Size(first.canvas_height, first.canvas_width)
    poses = Poses(joints, size or Size(1, 1), ids, first.fps)
    if not poses.present.any():
        raise CodanceError(f"{path}: nobody is in any of its {len(poses)} frames")
    points = joints[poses.visible][:, :2]
    are_fractions = np.abs(points).max() <= 2
    if size is None and are_fractions:
        raise CodanceError(f"{path}: has joints as fractions, but no canvas_width and canvas_height")
    if size is None:
        low, extent = points.min(0), np.ptp(points, axis=0)
        margin = 0.1 * extent.max() + 1
        return poses.moved(1, margin - low, Size(*(int(side + 2 * margin) for side in extent[::-1])))
    if are_fractions:
        poses.joints[..., :2] *= size[::-1]
    return poses


def write_poses(path: Path, poses: Poses) -> None:
    canvas = {"canvas_width": poses.size.width, "canvas_height": poses.size.height, "fps": poses.fps}
    joints = np.where(poses.visible[..., None], poses.joints, 0).astype(float).round(3)
    frames = [
        [
            {"person_id": [person_id], "pose_keypoints_2d": person.ravel().tolist()}
            for person_id, person in zip(poses.ids, frame, strict=True)
            if person.any()
        ]
        for frame in joints
    ]
    entries = [{"version": 1.3, "people": people, **canvas} for people in frames]
    write_text(path, json.dumps(entries, separators=(",", ":")))


_FRAMES = TypeAdapter(list[_Frame])


def _read_frames(file: Path) -> list[_Frame]:
    if file.suffix.lower() in {".npy", ".npz", ".pkl"}:
        raise CodanceError(f"{file}: arrays are not read; give keypoints as OpenPose JSON")
    text = read_text(file).strip()
    try:
        return _FRAMES.validate_json(f"[{text}]" if text.startswith("{") else text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"in entry {'.'.join(map(str, fault['loc']))}: " if fault["loc"] else ""
        raise CodanceError(f"{file}: not OpenPose keypoints: {where}{fault['msg']}") from error


def _tracks(frames: list[_Frame], path: Path) -> tuple[np.ndarray, tuple[int, ...]]:
    """By `person_id` where a file has them, and otherwise by each frame's order."""
    frame_ids = [[person.id for person in frame.people] for frame in frames]
    if any(min(ids, default=0) < 0 or len(set(ids)) < len(ids) for ids in frame_ids):
        frame_ids = [list(range(len(ids))) for ids in frame_ids]
    track_of = {person_id: track for track, person_id in enumerate(sorted(set().union(*frame_ids)))}
    if len(frames) * len(track_of) > MAX_SKELETONS:
        raise CodanceError(f"{path}: {len(frames)} frames x {len(track_of)} tracks is over {MAX_SKELETONS:,}")

    joints = np.zeros((len(frames), len(track_of), len(JOINTS), 3), np.float32)
    for number, (frame, ids) in enumerate(zip(frames, frame_ids, strict=True)):
        for person, person_id in zip(frame.people, ids, strict=True):
            values = np.array(person.pose_keypoints_2d or [0] * 3 * len(JOINTS), float)
            if len(values) % 3 or len(values) // 3 not in LAYOUTS:
                raise CodanceError(f"{path}: entry {number} has {len(values)} numbers, not 18 or 25 joints of 3")
            points = values.reshape(-1, 3)[LAYOUTS[len(values) // 3]]
            # Exporters mark a missing joint with null, NaN, (0, 0) or (-1, -1), not always with confidence 0.
            is_marker = (points[:, :2] == 0).all(1) | (points[:, :2] == -1).all(1)
            known = (np.abs(points) < MAX_SIDE).all(1) & ~is_marker
            joints[number, track_of[person_id], known] = points[known]
    return joints, tuple(track_of)
