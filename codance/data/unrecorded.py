"""What codance's outputs look like, for folders that have lost their `.codance/` or were made before there was one.

Only `OutputFolder.adopt` uses these tables, to put such outputs on record. All else goes by the records. The checks are
strict, as what passes them may later be replaced: an editor that saves a file again drops codance's comment, adds
metadata of its own, or lays the file out differently.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pydantic_core
from PIL import Image

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.ownership import OutputFolder, Recognisers, files_in
from codance.core.schema import dotted
from codance.core.yaml import read_mapping
from codance.data.dataset import Clip, DatasetRecord
from codance.data.prepare.clips import is_uncorrected
from codance.data.prepare.contact_sheet import PAGE_WIDTH, ROW_HEIGHT
from codance.data.results import Results
from codance.media.pictures import GENERATED

MP4_LAYOUT = [b"ftyp", b"moov", b"free", b"mdat"]
ENCODER_SETTING = b"mbtree=0"  # x264 lists its settings at the start of the video data, and this is not its default
ENCODER_SETTINGS_BYTES = 2**16
ADAPTER_FILES = {"config.json", "pytorch_lora_weights.safetensors", "encoders.safetensors"}
# The config that a run stores lists every key. A config.yaml from another tool or a user is unlikely to have all these.
TELLTALE_KEYS = {"backbone", "init", "output", "held_out_samples", "data.workers", "model.drawing.min_radius"}
SCORES_KEYS = {"mean", "interval", "samples", "missing", "cases", "still"}


def is_run_config(file: Path) -> bool:
    """Whether a file lists a run's keys, whatever their values."""
    try:
        return {key.lower() for key, _ in dotted(read_mapping(file))} >= TELLTALE_KEYS
    except CodanceError:
        return False


def plain_pictures(pattern: str, height: int, width: int) -> Recognisers:
    """The table for PNGs of one size that have no metadata, as a zero-shot scene's preview and waiting frames have."""
    return {pattern: lambda file: _png_size(file, metadata={}) == (height, width)}


def _is_video(file: Path) -> bool:
    """Whether an MP4 has codance's comment, encoder settings and layout, and nothing after them."""
    size, position = file.stat().st_size, 0
    starts = {}
    with file.open("rb") as video:
        for kind in MP4_LAYOUT:
            video.seek(position)
            header = video.read(8)
            if header[4:] != kind:
                return False
            starts[kind] = position
            position += int.from_bytes(header[:4], "big")
        video.seek(0)
        head = video.read(starts[b"mdat"] + ENCODER_SETTINGS_BYTES)
    return position == size and GENERATED.encode() in head and ENCODER_SETTING in head


def _is_frames(folder: Path) -> bool:
    """Whether a folder holds only `00000.png`, `00001.png` and so on, each with codance's comment as its metadata."""
    names = files_in(folder)
    if not names or set(names) != {f"{number:05}.png" for number in range(len(names))}:
        return False
    return all(_png_size(folder / name, {"Comment": GENERATED}) for name in names)


def _png_size(file: Path, metadata: dict[str, str]) -> tuple[int, int] | None:
    """Return the (height, width) of an RGB PNG that has exactly this metadata, or None for any other file."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            is_plain = image.mode == "RGB" and image.info == metadata
            if is_plain and file.read_bytes()[-8:-4] == b"IEND":
                return image.height, image.width
    except Image.DecompressionBombError:
        pass
    return None


def _is_contact_sheet(file: Path) -> bool:
    """Sheets are recorded all together, so beside a recorded one, any other is the user's copy."""
    if OutputFolder(file.parents[1]).has_record(file.with_name("001.jpg")):
        return False
    try:
        with Image.open(file, formats=["JPEG"]) as image:
            is_plain = all(str(key).startswith("jfif") for key in image.info)
            return is_plain and image.width == PAGE_WIDTH and image.height % ROW_HEIGHT == 0
    except Image.DecompressionBombError:
        return False


def _is_report(file: Path) -> bool:
    content = file.read_bytes()
    return b"<title>codance report</title>" in content and content.rstrip().endswith(b"</html>")


def _is_json(file: Path, keys: set[str], lay_out: Callable[[Any], str]) -> bool:
    """Whether a file has these keys, and is laid out exactly as `lay_out` does it."""
    text = read_text(file)
    try:
        values = json.loads(text)
        return keys <= set(values) and text.splitlines() == lay_out(values).splitlines()
    except (ValueError, TypeError, RecursionError):
        return False


def _is_record(file: Path, key: str) -> bool:
    """Whether a file is a `Record` of any version that has this key."""
    return _is_json(file, {"format_version", key}, lambda values: pydantic_core.to_json(values, indent=2).decode())


def _is_adapter(folder: Path, *other_files: str) -> bool:
    return set(files_in(folder)) <= {*ADAPTER_FILES, *other_files} and _is_record(folder / "config.json", "backbone")


def _is_best_adapter(folder: Path) -> bool:
    return _is_adapter(folder, "best.json") and _is_record(folder / "best.json", "step")


def _is_uncommented_run_config(file: Path) -> bool:
    return is_run_config(file) and not re.search(rb"(^|\s)#", file.read_bytes())


def _is_result(path: Path) -> bool:
    results = Results(path.parent)
    if path.is_dir():
        return "png" in results.formats(path.name) and _is_frames(path)
    return path.suffix == ".mp4" and "mp4" in results.formats(path.stem) and _is_video(path)


REPORTS: Recognisers = dict.fromkeys(["report.html", "codance-report.html"], _is_report)
SCORES: Recognisers = REPORTS | dict.fromkeys(
    ["metrics.json", "codance-metrics.json"], partial(_is_json, keys=SCORES_KEYS, lay_out=partial(json.dumps, indent=1))
)
RESULTS: Recognisers = {"[!.]*": _is_result}
DATASET: Recognisers = REPORTS | {
    "dataset.json": lambda file: bool(DatasetRecord.read(file)),
    "clips/[!.]*": lambda folder: is_uncorrected(Clip(folder)),
    "sources/[!.]*.json": partial(_is_record, key="clips"),
    "contact-sheets/[0-9][0-9][0-9].jpg": _is_contact_sheet,
}
RUN: Recognisers = {
    "config.yaml": _is_uncommented_run_config,
    "data.json": partial(_is_record, key="held_out"),
    "best": _is_best_adapter,
    "adapters/step-*": _is_adapter,
    "samples/step-*.mp4": _is_video,
}
