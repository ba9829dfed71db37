"""`codance mask`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.files import check_output
from codance.core.models import SAM


def mask(
    image: Annotated[Path, Argument(help="The picture.")],
    out: Annotated[Path | None, Option(help="The .png to write, with a colour for each subject.")] = None,
    preview: Annotated[Path | None, Option(help="A .png of the picture, with its subjects numbered.")] = None,
    box: options.Boxes = None,
    point: options.Points = None,
    mask: Annotated[Path | None, Option(help="A mask that you have, to see how it is read.")] = None,
    sam: options.Sam = SAM,
) -> None:
    """Choose a picture's subjects: every person, or whatever is in boxes or at points."""
    if out == preview:
        raise CodanceError("give --out, --preview, or both with different names")
    for file in filter(None, (out, preview)):
        check_output(file, ".png", image, *filter(None, [mask]))

    from codance.core.ranks import local_device
    from codance.media.canvas import Fit, Size
    from codance.media.pictures import read_picture, write_picture
    from codance.subjects.boxes import parse_places
    from codance.subjects.choose import choose_subjects
    from codance.subjects.labels import coloured, preview_labels
    from codance.subjects.masks import Segmenter

    picture, boxes, points = read_picture(image), parse_places(box or [], 4), parse_places(point or [], 2)
    labels, prompt = choose_subjects(picture, Segmenter(local_device(), sam), mask, boxes, points)
    assert labels is not None
    labels = Fit(Size.of(labels), Size.of(picture)).mask(labels)
    if out:
        write_picture(out, coloured(labels))
    if preview:
        write_picture(preview, preview_labels(picture, labels))
    echo(f'"{prompt}". Wrote {" and ".join(map(str, filter(None, (out, preview))))}')
