"""A manifest: a list of jobs, as a spreadsheet's CSV or as JSON Lines."""

import difflib
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

from codance.core.errors import CodanceError
from codance.core.files import folded
from codance.core.tables import read_table, with_decimal_points
from codance.jobs.job import Job

logger = logging.getLogger(__name__)

REQUIRED = (["image"], ["motion"])
KEYS = ["name", *Job.model_fields, "model", "lora", "backbone"]  # the last three are for the whole batch
# The columns that hold numbers, with how many make one value.
NUMBER_COLUMNS = dict.fromkeys(filter(Job.takes_a_number, Job.model_fields), 1) | {"delay": 1, "box": 4, "point": 2}
MAX_JOBS, MAX_NAME_BYTES = 100_000, 200


def read_manifest(file: Path, defaults: dict[str, Any]) -> dict[str, Job]:
    """Return the jobs by the names of their results. Paths are relative to the file; empty cells take `defaults`."""
    jobs: dict[str, Job] = {}
    lines: dict[str, int] = {}  # by folded name
    remarks: set[str] = set()
    for line, row in read_table(file, REQUIRED, MAX_JOBS, "jobs"):
        origin = f"{file}, line {line}"
        values = {key: value for key, value in row.items() if value not in ("", None)}
        given_name = values.pop("name", None)
        remarks.update(filter(_is_remark, values))
        options = {key: _read_cell(key, value) for key, value in values.items() if key not in remarks}
        job = Job.parse(defaults | options, origin).relative_to(file.parent)

        name = _result_name(given_name, job, origin)
        earlier = lines.setdefault(folded(name), line)
        if earlier != line:
            raise CodanceError(f"{origin}: '{name}' is also the result of line {earlier}; give each its own `name`")
        jobs[name] = job
    if not jobs:
        raise CodanceError(f"{file}: holds no jobs")
    if remarks:
        logger.info("%s: no option is called %s, so that is ignored", file, " or ".join(map(repr, sorted(remarks))))
    return jobs


def _result_name(given: object, job: Job, origin: str) -> str:
    name = f"{job.image.stem}-{job.motion.stem}" if given is None else re.sub(r"(?i)\.mp4$", "", str(given))
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise CodanceError(f"{origin}: the name must be a plain file name, with no folder and no leading dot")
    return name


@cache
def _is_remark(key: str) -> bool:
    """Whether a column is the user's own, such as notes. One that looks like an option is taken for a mistake."""
    return not any(difflib.get_close_matches(word, KEYS, cutoff=0.7) for word in (key, *key.split("_")))


def _read_cell(key: str, cell: Any) -> Any:
    if isinstance(cell, str) and key in NUMBER_COLUMNS:
        return with_decimal_points(cell, NUMBER_COLUMNS[key])
    return cell
