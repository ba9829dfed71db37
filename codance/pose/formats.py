"""Opening a keypoint file with the reader for its format, and saying what is wrong with one that cannot be read."""

import contextlib
import mimetypes
from collections.abc import Iterator
from pathlib import Path

from codance.core.errors import CodanceError, first_line
from codance.core.files import check_size
from codance.pose.arrays import PICKLED, frames_from_array, load_array
from codance.pose.detections import BadKeypoints, Frame
from codance.pose.dialects import frames_from_json
from codance.pose.json_entries import NotJson, read_entries
from codance.pose.numbering import ClipLookup

ARRAY_SUFFIXES = {".npy", ".npz"}
PICKLE_SUFFIXES = {".pkl", ".pickle", ".pt", ".pth"}
KEYPOINT_SUFFIXES = {".json", *ARRAY_SUFFIXES, *PICKLE_SUFFIXES}
MAX_JSON_BYTES = 4 * 2**30  # more than `write_poses` takes for the most skeletons that are allowed
WHAT_A_DANCE_IS = "A dance is a video, or keypoints: a .json, .npy or .npz file, or a folder or ZIP of one per frame"


def read_frames(file: Path, is_one_frame: bool, clip: ClipLookup | None = None) -> list[Frame]:
    """The frames in a file. `is_one_frame` says that it is one of a folder that has a file for each frame."""
    suffix = file.suffix.lower()
    with naming_faults(file):
        if suffix in PICKLE_SUFFIXES:
            raise BadKeypoints(PICKLED)
        if suffix in ARRAY_SUFFIXES:
            return frames_from_array(load_array(file), is_one_frame)
        if suffix != ".json" and not _starts_as_json(file):
            raise BadKeypoints(_not_keypoints(file))
        check_size(file, MAX_JSON_BYTES)
        with file.open(encoding="utf-8-sig") as stream:
            try:
                return frames_from_json(read_entries(stream), is_one_frame, clip)
            except UnicodeDecodeError as error:
                raise BadKeypoints("not UTF-8 text; save it as UTF-8") from error
            except NotJson as error:
                raise BadKeypoints(f"{error}. {WHAT_A_DANCE_IS}") from error


@contextlib.contextmanager
def naming_faults(origin: object) -> Iterator[None]:
    """Report faults in keypoints, or in reading them, under the name of their file. Any other error passes."""
    try:
        yield
    except BadKeypoints as error:
        raise CodanceError(f"{origin}: {error}") from error
    except OSError as error:
        raise CodanceError(f"{origin}: {first_line(error)}") from error


def _starts_as_json(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(1024).lstrip().startswith(("[", "{"))


def _not_keypoints(file: Path) -> str:
    kind = mimetypes.guess_type(file.name)[0] or ""
    if kind.startswith("audio/"):
        return f"is sound, which goes to --sound. {WHAT_A_DANCE_IS}"
    if kind == "application/x-tar":
        return f"is an archive; unpack it. {WHAT_A_DANCE_IS}"
    return f"is not keypoints in a known format. {WHAT_A_DANCE_IS}"
