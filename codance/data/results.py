"""A folder of results: `NAME.mp4` or `NAME/*.png`, with a record of what `codance batch` made each from."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from codance.core.errors import CodanceError
from codance.core.files import read_text, write_text

Format = Literal["mp4", "png"]


@dataclass(frozen=True)
class Results:
    folder: Path

    def path(self, name: str, form: Format) -> Path:
        return self.folder / (f"{name}.mp4" if form == "mp4" else name)

    def has(self, name: str, form: Format, recipe: str) -> bool:
        return self.path(name, form).exists() and self._recipe(name) == recipe

    def is_unfinished(self, name: str) -> bool:
        """Then any result that is there is of other inputs."""
        return self._recipe(name) == ""

    def mark_outdated(self, name: str) -> None:
        if self._recipe(name):
            write_text(self._record(name), "")

    def begin(self, name: str) -> None:
        for path in (self.path(name, form) for form in get_args(Format)):
            if path.exists() and self._recipe(name) is None:
                raise CodanceError(f"{path}: was not made by `codance batch`, so it is kept; choose another --out")
        write_text(self._record(name), "")

    def finish(self, name: str, form: Format, recipe: str) -> None:
        if form == "png":
            self.path(name, "mp4").unlink(missing_ok=True)
        else:
            shutil.rmtree(self.path(name, "png"), ignore_errors=True)
        write_text(self._record(name), recipe)

    def _record(self, name: str) -> Path:
        return self.folder / ".made-from" / name

    def _recipe(self, name: str) -> str | None:
        return read_text(self._record(name)) if self._record(name).exists() else None
