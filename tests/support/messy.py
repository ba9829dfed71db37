"""Messy footage, made from the real clips and their keypoints: what a studio's folder might really hold."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import islice

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.media.timing import rate_of
from codance.media.video import frame_times, stream_video, write_video
from codance.pose.files import read_poses

FPS = 24


@dataclass(frozen=True)
class Take:
    frames: np.ndarray  # [T, H, W, 3]
    joints: np.ndarray  # [T, 18, 3], of the lead dancer

    def __getitem__(self, frames):
        return Take(self.frames[frames], self.joints[frames])

    def __add__(self, other):
        return Take(np.concatenate([self.frames, other.frames]), np.concatenate([self.joints, other.joints]))

    def warped(self, size, scale, offsets):
        """Scaled, and moved by each frame's (x, y), on black."""
        offsets = np.broadcast_to(offsets, (len(self.frames), 2))
        matrices = [np.float32([[scale, 0, x], [0, scale, y]]) for x, y in offsets]
        frames = [
            cv2.warpAffine(frame, matrix, size[::-1]) for frame, matrix in zip(self.frames, matrices, strict=True)
        ]
        joints = self.joints * (scale, scale, 1) + np.pad(offsets, ((0, 0), (0, 1)))[:, None]
        return Take(np.stack(frames), joints)

    def on(self, size, choose=max):
        """Filling a frame of `size`; or with `min`, whole and between bars."""
        own = np.array(self.frames.shape[2:0:-1])
        scale = choose(size[::-1] / own)
        return self.warped(size, scale, np.round((size[::-1] - scale * own) / 2))

    def write(self, video, crf=20):
        write_video(video, self.frames, FPS, crf, generated=False, preset="veryfast")
        height, width = self.frames.shape[1:3]
        people = [[{"pose_keypoints_2d": each.ravel().tolist()}] if each[:, 2].any() else [] for each in self.joints]
        entries = [{"canvas_width": width, "canvas_height": height, "people": each} for each in people]
        video.with_suffix(".json").write_text(json.dumps(entries))


@cache
def real_take(footage, name, height):
    """The part of a real clip that has keypoints, at 24 fps."""
    video = footage / f"clips/{name}.mp4"
    poses = (
        read_poses(footage / f"poses/{name}.openpose18.json")
        .lead()
        .with_fps(rate_of(frame_times(video)))
        .resampled(FPS)
    )
    scale = height / poses.size.height
    size = (round(poses.size.width * scale / 2) * 2, height)
    frames = islice(stream_video(video, FPS), len(poses))
    frames = np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for _, frame in frames])
    return Take(frames, poses.joints[:, 0] * (scale, scale, 1))


# Of `montage.mp4`, in frames. The second is a jump cut within one scene.
CUTS = [41, 77, 110]


def write_messy_footage(footage, folder, height=320):
    """No two of its videos show the same frames, except for `again.mp4` and `original.mp4`."""
    portrait, landscape = Size(height, height * 9 // 16), Size(height, height * 16 // 9 // 2 * 2)

    def take(name):
        return real_take(footage, name, height)

    roof, woman, sweater = (take(f"solo_{name}") for name in ("rooftop", "older_woman_room", "yellow_sweater"))
    lake, room, fashion = (take(f"solo_{name}") for name in ("lakeside_hiphop", "living_room_dark", "fashion_turn"))

    shots = roof[:41], woman[:36], woman[87:120], sweater[:40]
    sum((shot.on(portrait) for shot in shots[1:]), shots[0].on(portrait)).write(folder / "montage.mp4")
    sweater[45:].on(landscape, min).write(folder / "bars.mp4")
    lake.write(folder / "original.mp4")
    lake[7:100].on(Size(height // 4 * 3, height // 2)).write(folder / "again.mp4", crf=33)
    roof[[60] * 72].write(folder / "frozen.mp4")
    (woman[40:84] + woman[[83] * 48]).write(folder / "stalls.mp4")

    slide = np.linspace((0, -0.1), (-0.25, -0.1), 96) * height
    room.warped(Size(height, height), 1.25, slide).write(folder / "pan.mp4")

    # On her white ground, the model can slide out of the frame.
    way_out = np.clip(np.arange(len(fashion.frames)) - 48, 0, None)[:, None] * (height / 30, 0)
    size = Size.of(fashion.frames[0])
    leaving = Take(255 - fashion.frames, fashion.joints).warped(size, 1, way_out)
    noise = np.random.default_rng(0).integers(0, 24, (len(way_out), 8, 8, 1), np.uint8)
    flicker = np.stack([cv2.resize(each, size[::-1]) for each in noise])[..., None]
    joints = leaving.joints * (leaving.joints[..., :1] < size.width)
    Take(255 - np.maximum(leaving.frames, flicker), joints).write(folder / "leaves.mp4")

    night = take("duo_night_square")
    back_and_forth = np.r_[0:120, 118:0:-1]
    night[np.resize(back_and_forth, 80 * FPS)].write(folder / "long.mp4")
