"""Frames that are decoded as they are needed, so that memory does not grow with a video's length."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Fit, Size
from codance.media.pictures import list_pictures, read_picture
from codance.media.video import count_frames, stream_video

# What may separate two copies of one picture. On real clips, H.264 at CRF 23 gives 43 dB or more and moves no block
# by more than about 13 levels, while one frame of slow dancing moves some block by 40 or more.
MAX_BLANK_LEVEL = 4  # of 255
MIN_COPY_PSNR = 35  # decibels
MAX_COPY_BLOCK_CHANGE = 16  # of 255
BLOCK = (8, 8)  # pixels


class Frames(Protocol):
    """A video that can be iterated any number of times, as uint8 frames [H, W, 3]. An array [T, H, W, 3] is one."""

    def __iter__(self) -> Iterator[np.ndarray]: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class StoredFrames:
    """A video file or a folder of pictures, decoded afresh on each iteration and resized to its case's `size`."""

    path: Path
    size: Size
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[np.ndarray]:
        if self.path.is_dir():
            frames: Iterator[np.ndarray] = map(read_picture, list_pictures(self.path))
        else:
            frames = (frame for _, frame in stream_video(self.path))
        return map(self._resized, frames)

    def _resized(self, frame: np.ndarray) -> np.ndarray:
        found = Size.of(frame)
        padded = Size(*(side + side % 2 for side in self.size))  # H.264 has no odd sides
        if found in (self.size, padded):
            return frame[: self.size.height, : self.size.width]
        if not found.has_shape_of(self.size):
            raise CodanceError(f"{self.path}: is {found}, which is not the shape of its {self.size} case")
        return Fit(found, self.size).picture(frame)


def count_stored_frames(path: Path) -> int:
    """Count the frames of a video file, or the pictures in a folder."""
    length = len(list_pictures(path)) if path.is_dir() else count_frames(path)
    if not length:
        raise CodanceError(f"{path}: holds no pictures")
    return length


def mean_squared_error(one: np.ndarray, other: np.ndarray) -> float:
    """Return the MSE of two pictures [H, W, 3], on the scale 0 to 255."""
    if one.dtype == other.dtype == np.uint8:
        return cv2.norm(one, other, cv2.NORM_L2SQR) / one.size  # exact, and with no temporary array
    difference = np.subtract(one, other, dtype=float)
    return float(np.vdot(difference, difference) / difference.size)


def is_blank(frame: np.ndarray) -> bool:
    """Whether a uint8 frame [H, W, 3] is black, apart from compression."""
    return bool(frame.max() <= MAX_BLANK_LEVEL)


def is_copy(frame: np.ndarray, picture: np.ndarray) -> bool:
    """Whether `frame` shows `picture` unchanged, apart from compression. Both are uint8 [H, W, 3]."""
    if mean_squared_error(frame, picture) > 255**2 / 10 ** (MIN_COPY_PSNR / 10):
        return False
    # A small figure that moves hardly changes the MSE. Compression noise averages out in a block, and motion does not.
    block_means = cv2.blur(np.subtract(frame, picture, dtype=np.float32), BLOCK)
    return bool(np.abs(block_means).max() <= MAX_COPY_BLOCK_CHANGE)
