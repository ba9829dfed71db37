"""`codance mask`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.files import check_output
from codance.core.hub_names import SAM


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
    inputs = [image] if mask is None else [image, mask]
    outputs = [file for file in (out, preview) if file is not None]
    for file in outputs:
        check_output(file, ".png", *inputs)

    from codance.media.canvas import Fit, Size
    from codance.media.pictures import read_picture, write_picture
    from codance.subjects.choose import WORKING_AREA, Subjects, default_prompt, label_subjects
    from codance.subjects.labels import coloured, preview_labels
    from codance.subjects.masks import Segmenter
    from codance.subjects.places import parse_places

    boxes, points = parse_places(box or [], 4), parse_places(point or [], 2)
    needs_full_size = bool(out or boxes or points)  # all three are in the picture's own pixels
    picture = read_picture(image, None if needs_full_size else WORKING_AREA)
    found = label_subjects(image, picture, Subjects(mask, boxes, points), Segmenter(name=sam), WORKING_AREA)

    labels_size = Size.of(found.labels)
    if out:
        labels = Fit(labels_size, Size.of(picture)).mask(found.labels)
        write_picture(out, coloured(labels, found.are_people))
    if preview:
        shown = read_picture(picture, WORKING_AREA) if needs_full_size else picture
        labels = Fit(labels_size, Size.of(shown)).mask(found.labels)
        write_picture(preview, preview_labels(shown, labels))
    echo(f'"{default_prompt(found)}". Wrote {" and ".join(map(str, outputs))}')
