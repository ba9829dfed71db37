"""A folder of results: `NAME.mp4` or `NAME/*.png`, with a record of what `codance batch` made each from."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codance.core.errors import CodanceError
from codance.core.files import list_folder
from codance.core.schema import Record
from codance.data.cases import Case

Format = Literal["mp4", "png"]


class _Origin(Record):
    formats: tuple[str, ...] = ()  # in which a result of this name is ours
    recipe: str = ""  # none while it is being replaced
    case: str | None = None
    is_wanted: bool = True  # by the latest batch


@dataclass(frozen=True)
class Results:
    folder: Path

    def path(self, name: str, form: str) -> Path:
        return self.folder / (f"{name}.mp4" if form == "mp4" else name)

    def has(self, name: str, form: Format, recipe: str) -> bool:
        return self.path(name, form).exists() and self._origin(name).recipe == recipe

    def is_outdated(self, name: str, case: Case) -> bool:
        """Never for another system's result, of which nothing is known."""
        origin = self._origin(name)
        return not origin.is_wanted or (origin.case is not None and origin.case != case.fingerprint())

    def mark(self, name: str, is_wanted: bool) -> None:
        """Its recipe stays, so that a mistyped command costs nothing."""
        if (origin := self._origin(name)).formats and origin.is_wanted != is_wanted:
            origin.model_copy(update={"is_wanted": is_wanted}).write(self._record(name))

    def check_can_replace(self, name: str, form: Format) -> None:
        if self.path(name, form).exists() and not self._is_ours(name, form):
            advice = "so it is kept; choose another --out"
            raise CodanceError(f"{self.path(name, form)}: was not all made by `codance batch`, {advice}")

    def begin(self, name: str, form: Format) -> None:
        _Origin(formats=tuple({form, *self._origin(name).formats}), is_wanted=False).write(self._record(name))

    def finish(self, name: str, form: Format, recipe: str, case: str | None) -> None:
        if form == "png" and self._is_ours(name, "mp4"):
            self.path(name, "mp4").unlink()
        elif form == "mp4" and self._is_ours(name, "png"):
            shutil.rmtree(self.path(name, "png"))
        _Origin(formats=(form,), recipe=recipe, case=case).write(self._record(name))

    def _is_ours(self, name: str, form: Format) -> bool:
        if form not in self._origin(name).formats or not (path := self.path(name, form)).exists():
            return False
        return form == "mp4" or all(file.suffix == ".png" and file.stem.isdecimal() for file in list_folder(path))

    def _record(self, name: str) -> Path:
        return self.folder / ".made-from" / f"{name}.json"

    def _origin(self, name: str) -> _Origin:
        return _Origin.read(self._record(name)) if self._record(name).exists() else _Origin()
