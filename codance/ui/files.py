"""The files of one server: what was uploaded, and what was made of it. The browser knows each by a random id."""

import re
import secrets
from collections.abc import AsyncIterator
from pathlib import Path, PureWindowsPath

from codance.core.errors import CodanceError

MAX_UPLOAD_BYTES = 4 * 2**30
MAX_NAME_BYTES = 200


class Files:
    """Everything is kept in the folder `scratch` until the server stops. Uploads are never served back."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._paths: dict[str, Path] = {}
        self._served: dict[str, Path] = {}

    def __getitem__(self, file_id: str) -> Path:
        if file_id not in self._paths:
            raise CodanceError("The server no longer has that file; drop it in again")
        return self._paths[file_id]

    def optional(self, file_id: str | None) -> Path | None:
        """The file of a field that may be empty."""
        return None if file_id is None else self[file_id]

    def new(self, name: str) -> tuple[str, Path]:
        """Return a new id, and a path for it that ends in `name`. Each file has a folder to itself."""
        file_id = secrets.token_hex(16)
        (self.scratch / file_id).mkdir()
        self._paths[file_id] = self.scratch / file_id / name
        return file_id, self._paths[file_id]

    def copy_in(self, source: Path) -> dict[str, str]:
        """Add an example's file as if it had been uploaded. Returns its id and name."""
        file_id, path = self.new(source.name)
        path.write_bytes(source.read_bytes())
        return {"id": file_id, "name": path.name}

    async def receive(self, name: str, size: int, chunks: AsyncIterator[bytes]) -> str:
        """Store an upload that says it has `size` bytes, and return its id."""
        name = PureWindowsPath(name).name
        if not re.fullmatch(r"[^.\0][^\0]*", name) or len(name.encode()) > MAX_NAME_BYTES:
            raise CodanceError("Give the file a shorter name, with no dot in front")
        if size > MAX_UPLOAD_BYTES:
            raise CodanceError(f"{name}: larger than the limit of {MAX_UPLOAD_BYTES // 2**30} GB")
        file_id, path = self.new(name)
        try:
            with path.open("wb") as file:
                async for chunk in chunks:
                    file.write(chunk)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return file_id

    def url(self, path: Path) -> str:
        """Let the browser fetch a picture or video that codance made, and return its address."""
        token = secrets.token_hex(16)
        self._served[token] = path
        return f"files/{token}"

    def served(self, token: str) -> Path | None:
        """The file behind an address from `url`, if it is still there."""
        path = self._served.get(token)
        return path if path and path.is_file() else None
