"""A folder of results: `NAME.mp4` or `NAME/*.png`, with a record of what `codance batch` made each from."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codance.core.ownership import OutputFolder
from codance.core.schema import Record
from codance.data.cases import Case
from codance.media.pictures import list_pictures

Format = Literal["mp4", "png"]
ORIGINS = ".made-from"
PUPPET_RECIPE = "puppet-"  # starts the recipe of a result that no network made


class _Origin(Record):
    formats: tuple[str, ...] = ()
    """The formats in which a result of this name has been finished."""
    recipe: str = ""
    """A fingerprint of the model, options and input files. Empty while the result is being replaced."""
    case: str | None = None
    """A fingerprint of the case that the result answers, if any."""
    is_wanted: bool = True
    """Whether the result is what the latest batch asked for."""


@dataclass(frozen=True)
class Results:
    """The results in `folder`, by job name."""

    folder: Path

    def path(self, name: str, form: str) -> Path:
        """Return the video or the folder of frames for a job."""
        return self.folder / (f"{name}.mp4" if form == "mp4" else name)

    def has(self, name: str, form: Format, recipe: str) -> bool:
        """Whether the job has a result that was made from this recipe, and is still just as it was written."""
        path = self.path(name, form)
        if self._origin(name).recipe != recipe:
            return False
        frames = list_pictures(path) if path.is_dir() else []
        return OutputFolder(self.folder).is_intact(path, *frames)

    def formats(self, name: str) -> tuple[str, ...]:
        """Return the formats in which a batch has finished a result of this name."""
        return self._origin(name).formats

    def is_by_a_network(self, name: str) -> bool:
        """Whether the job has a result, in either format, that is not known to show puppets."""
        origin = self._origin(name)
        exists = any(self.path(name, form).exists() for form in origin.formats)
        return exists and not origin.recipe.startswith(PUPPET_RECIPE)

    def is_outdated(self, name: str, case: Case) -> bool:
        """Whether the last batch failed to bring a result up to date, or its case has changed since.

        Another system's result is never outdated, as nothing is known of it.
        """
        origin = self._origin(name)
        return not origin.is_wanted or (origin.case is not None and origin.case != case.fingerprint())

    def mark(self, name: str, is_wanted: bool) -> None:
        """Note whether a result is what the latest batch asked for.

        Its recipe stays, so that it is not made again after a mistyped command.
        """
        origin = self._origin(name)
        if origin.formats and origin.is_wanted != is_wanted:
            origin.model_copy(update={"is_wanted": is_wanted}).write(self._origin_file(name))

    @contextlib.contextmanager
    def writing(self, output: OutputFolder, name: str, form: Format, recipe: str, case: str | None) -> Iterator[Path]:
        """Yield a path to render a job to. It replaces the job's earlier result in either format, if unchanged."""
        earlier_formats = self._origin(name).formats
        _Origin(formats=earlier_formats, is_wanted=False).write(self._origin_file(name))
        with output.writing(self.path(name, form)) as partial:
            yield partial
        other_format = "png" if form == "mp4" else "mp4"
        if other_format in earlier_formats or output.has_record(self.path(name, other_format)):
            output.remove(self.path(name, other_format))
        _Origin(formats=(form,), recipe=recipe, case=case).write(self._origin_file(name))

    def _origin_file(self, name: str) -> Path:
        return self.folder / ORIGINS / f"{name}.json"

    def _origin(self, name: str) -> _Origin:
        file = self._origin_file(name)
        return _Origin.read(file) if file.exists() else _Origin()
