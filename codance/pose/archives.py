"""A ZIP of keypoint files, which is read as the folder that was zipped."""

import contextlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from codance.core.errors import CodanceError, first_line
from codance.pose.detections import BadKeypoints, check_limits
from codance.pose.formats import KEYPOINT_SUFFIXES, MAX_JSON_BYTES, WHAT_A_DANCE_IS


@contextlib.contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Yield a temporary folder with the archive's keypoint files. An error names them by the archive."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(archive) as opened:
                for member, name in _keypoint_members(opened).items():
                    with opened.open(member) as packed, Path(folder, name.name).open("wb") as file:
                        shutil.copyfileobj(packed, file)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last for a password
            raise BadKeypoints(f"cannot be unpacked ({first_line(error)})") from error
        try:
            yield Path(folder)
        except CodanceError as error:
            raise CodanceError(str(error).replace(folder, str(archive))) from error


def _keypoint_members(archive: zipfile.ZipFile) -> dict[zipfile.ZipInfo, PurePosixPath]:
    names = {member: PurePosixPath(member.filename.replace("\\", "/")) for member in archive.infolist()}
    members = {
        member: name
        for member, name in names.items()
        if name.suffix.lower() in KEYPOINT_SUFFIXES and not name.name.startswith(".") and not member.is_dir()
    }
    folders = sorted({str(name.parent) for name in members.values()})
    if not folders:
        raise BadKeypoints(f"holds no keypoint files. {WHAT_A_DANCE_IS}")
    if len(folders) > 1:
        raise BadKeypoints(f"holds keypoints in several folders, such as {folders[0]} and {folders[1]}; zip only one")
    check_limits(frames=len(members))
    if sum(member.file_size for member in members) > MAX_JSON_BYTES:
        raise BadKeypoints(f"unpacks to more than the limit of {MAX_JSON_BYTES // 2**20:,} MB")
    return members
