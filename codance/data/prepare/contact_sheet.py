"""Pages on which a person can check a prepared dataset by eye."""

import logging
import math
import re
from itertools import count, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from codance.core.errors import CodanceError, describe
from codance.core.files import printable
from codance.core.ownership import OutputFolder
from codance.data.dataset import Clip, Dataset
from codance.data.prepare.previews import Preview
from codance.distributed.ranks import Ranks
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import decode_video
from codance.pose.draw import COLOURS

logger = logging.getLogger(__name__)

CLIPS_PER_PAGE = 32
FRAMES_SHOWN = 3
MAX_CAPTION_CHARACTERS = 200
# In pixels.
TILE_HEIGHT, TITLE_HEIGHT, PAGE_WIDTH, GAP = 176, 20, 1600, 12
ROW_HEIGHT = TITLE_HEIGHT + TILE_HEIGHT + GAP


def write_contact_sheets(dataset: Dataset, previews: dict[Clip, Preview], output: OutputFolder, ranks: Ranks) -> None:
    """Draw every clip: its caption, frames under their skeletons, and each reference under its mask."""
    clips = list(previews)
    page_count = math.ceil(len(clips) / CLIPS_PER_PAGE)
    pages = ranks.broadcast(_free_pages(dataset.sheets_folder, page_count, output) if ranks.is_first else None)
    for number in ranks.shard(range(page_count)):
        strips = []
        for clip in clips[number * CLIPS_PER_PAGE : (number + 1) * CLIPS_PER_PAGE]:
            try:
                strips.append(_draw_strip(clip, previews[clip]))
            except (CodanceError, FileNotFoundError) as error:
                logger.warning("%s is not on the contact sheets: %s", clip.folder.name, describe(error))
        with output.writing(pages[number]) as partial:
            _draw_page(strips).save(partial, quality=90)
    ranks.barrier()


def _free_pages(folder: Path, page_count: int, output: OutputFolder) -> list[Path]:
    """Delete the earlier sheets, and return the names for new ones. A user's picture keeps its number."""
    existing = [file for file in sorted(folder.glob("*.jpg")) if re.fullmatch(r"\d{3,}", file.stem)]
    taken = {file for file in existing if not output.remove(file)}
    names = (folder / f"{number:03}.jpg" for number in count(1))
    return list(islice((name for name in names if name not in taken), page_count))


def _draw_strip(clip: Clip, preview: Preview) -> Image.Image:
    """One clip's tiles in a row, under its title."""
    record = clip.record()
    tile_size = Size(TILE_HEIGHT, max(1, round(TILE_HEIGHT * record.width / record.height)))
    fit = Fit(record.size, tile_size)
    stride = max(1, (record.frames - 1) // (FRAMES_SHOWN - 1))
    frames = islice(decode_video(preview.file), 0, stride * (FRAMES_SHOWN - 1) + 1, stride)
    tiles = [fit.picture(frame.pixels()) for frame in frames]
    tiles += [_draw_reference(clip, number, tile_size) for number in range(record.references)]

    strip = Image.new("RGB", (len(tiles) * tile_size.width, TITLE_HEIGHT + TILE_HEIGHT), "white")
    strip.paste(Image.fromarray(np.hstack(tiles)), (0, TITLE_HEIGHT))
    caption = " ".join(clip.caption().split())[:MAX_CAPTION_CHARACTERS]
    title = f"{printable(clip.folder.name)}, {record.frames} frames: {caption}"
    ImageDraw.Draw(strip).text((0, 2), title, "black", font_size=14)
    strip.thumbnail((PAGE_WIDTH, strip.height))
    return strip


def _draw_reference(clip: Clip, number: int, size: Size) -> np.ndarray:
    """A reference [H, W, 3], with each subject tinted and the background darkened."""
    picture, labels = read_picture(clip.reference(number)), read_mask(clip.mask(number))
    picture = Fit(Size.of(picture), size).picture(picture)
    labels = Fit(Size.of(labels), size).mask(labels)
    tint = COLOURS[labels.astype(int) * 7 % len(COLOURS)]  # neighbouring numbers get distant hues
    return np.where(labels[..., None], 0.6 * picture + 0.4 * tint, 0.5 * picture).astype(np.uint8)


def _draw_page(strips: list[Image.Image]) -> Image.Image:
    """The strips from left to right, wrapped into rows."""
    page = Image.new("RGB", (PAGE_WIDTH, ROW_HEIGHT * max(1, len(strips))), "white")
    left = top = 0
    for strip in strips:
        if left + strip.width > PAGE_WIDTH:
            left, top = 0, top + ROW_HEIGHT
        page.paste(strip, (left, top))
        left += strip.width + GAP
    return page.crop((0, 0, PAGE_WIDTH, top + ROW_HEIGHT))
