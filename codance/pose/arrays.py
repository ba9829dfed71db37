"""Keypoints as plain arrays, in `.npy` and `.npz` files. No pickle is ever opened."""

import contextlib
import lzma
import math
import pickle
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from codance.core.errors import first_line
from codance.pose.detections import BadKeypoints, Frame, UnknownFormat, check_limits
from codance.pose.layouts import KNOWN_LAYOUTS, LAYOUTS, from_layout

MAX_ARRAY_BYTES = 256 * 2**20
PICKLED = (
    "is pickled, and opening it could run any code. If you trust it, load it yourself and store a plain array of "
    "frames x people x joints x (x, y, confidence) with numpy.save; docs/poses.md has the lines for DWPose's files"
)
ZIP_ENCRYPTED = 0x1  # a flag bit
# What numpy and zipfile raise for damaged content.
_DAMAGE = (
    ValueError, EOFError, SyntaxError, NotImplementedError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError,
)  # fmt: skip


def load_array(file: Path) -> np.ndarray:
    """The array in a `.npy` file, or in a `.npz` of one array or of `keypoints` and `scores`."""
    with file.open("rb") as stream:
        start = stream.read(2)
        stream.seek(0)
        if start.startswith(pickle.PROTO):
            raise BadKeypoints(PICKLED)
        if start == b"PK":
            return _read_npz(stream)
        size = file.stat().st_size
        _check_size(size)
        return _read_npy(stream, size)


def frames_from_array(array: np.ndarray, is_one_frame: bool) -> list[Frame]:
    """Frames from an array [T, P, J, 2 or 3]. With three axes, the first is people if `is_one_frame`, else frames."""
    if is_one_frame and array.size == 0:
        return [Frame()]
    if not 2 <= array.ndim <= 4 or array.shape[-2] not in LAYOUTS or array.shape[-1] not in (2, 3):
        raise UnknownFormat(f"its shape is {array.shape}, not frames x people x {KNOWN_LAYOUTS} x 2 or 3")
    if array.ndim < 4:
        frames_and_people = (1, -1) if is_one_frame else (-1, 1)
        array = array.reshape(*frames_and_people, *array.shape[-2:])
    check_limits(frames=len(array), people=array.shape[1], skeletons=len(array) * array.shape[1])
    if array.shape[-1] == 2:
        array = np.concatenate([array, np.ones_like(array[..., :1])], axis=-1)
    return [Frame.of(from_layout(people.astype(float))) for people in array]


def _read_npz(stream: IO[bytes]) -> np.ndarray:
    with _reporting_damage():
        archive = zipfile.ZipFile(stream)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    _check_size(sum(member.file_size for member in members.values()))
    if len(members) != 1 and "keypoints" not in members:
        raise UnknownFormat("expected one array, or `keypoints` and `scores`")

    def read(name: str) -> np.ndarray:
        if members[name].flag_bits & ZIP_ENCRYPTED:
            raise BadKeypoints("is encrypted")
        with _reporting_damage():
            member = archive.open(members[name])
        with member:
            return _read_npy(member, members[name].file_size)

    if "keypoints" not in members:
        return read(next(iter(members)))
    points = read("keypoints")
    if "scores" not in members:
        return points
    scores = read("scores")
    if points.ndim < 2 or scores.shape != points.shape[:-1]:
        raise UnknownFormat(f"`scores` of shape {scores.shape} do not go with `keypoints` of shape {points.shape}")
    return np.concatenate([points[..., :2], scores[..., None]], axis=-1)


def _read_npy(stream: IO[bytes], size: int) -> np.ndarray:
    """Check the header first, so that a damaged one is not taken for a lack of memory."""
    with _reporting_damage(TypeError):  # from a header with keys that are not text
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise BadKeypoints(PICKLED)
    if dtype.kind not in "iuf":
        raise UnknownFormat(f"it holds {dtype.name}, not numbers")
    if math.prod(shape) * dtype.itemsize > size or not all(0 <= side <= MAX_ARRAY_BYTES for side in shape):
        raise BadKeypoints(f"damaged or cut short: too small for its array of shape {shape}")
    with _reporting_damage():
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise BadKeypoints(f"larger than the limit of {MAX_ARRAY_BYTES // 2**20} MB")


@contextlib.contextmanager
def _reporting_damage(*also: type[Exception]) -> Iterator[None]:
    """For a call into numpy or zipfile alone: around our own code, it would blame the file for our bugs."""
    try:
        yield
    except _DAMAGE + also as error:
        raise UnknownFormat(first_line(error)) from error
