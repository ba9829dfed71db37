"""Writing the HTML reports. Their templates are in `codance/templates/`, and all text in them is escaped."""

import logging
import os
from pathlib import Path
from urllib.parse import quote

import jinja2

from codance.core.files import atomic, printable
from codance.core.ownership import NotOurs, OutputFolder

logger = logging.getLogger(__name__)

REPORT = "report.html"
OTHER_NAME_PREFIX = "codance-"  # for a file whose usual name holds someone else's work


def write_page(file: Path, template: str, **values: object) -> None:
    """Fill in a template, a piece at a time. In it, the filter `link` gives a file's URL relative to the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("codance", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    folder = file.parent.resolve()
    environment.filters["link"] = lambda path: quote(
        os.fsencode(Path(os.path.relpath(path.resolve(), folder)).as_posix())
    )
    with atomic(file) as partial:
        environment.get_template(template).stream(values).dump(str(partial), "utf-8")


def free_name(output: OutputFolder, name: str) -> Path:
    """Return the file called `name`, or `codance-NAME` if that holds someone else's work."""
    usual, other = output.folder / name, output.folder / f"{OTHER_NAME_PREFIX}{name}"
    try:
        output.check_replaceable(usual)
    except NotOurs:
        output.check_replaceable(other)
        logger.warning("%s is not as codance wrote it, so it is kept, and %s is written instead", usual, other.name)
        return other
    return usual
