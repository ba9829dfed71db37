"""What a frozen encoder gave, kept between runs beside Hugging Face's cache. Deleting it loses nothing but time."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import cached_assets_path
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.fingerprint import fingerprint
from codance.wan.backbone import Backbone

MAX_ENTRIES = 128  # a prompt takes 8 kB a token, and the latents of a 480p video 8 MB
_UNUSABLE = (OSError, SafetensorError, CodanceError)  # a missing, damaged or read-only cache only costs time


def encoder_identity(backbone: Backbone, part: str) -> str:
    """A digest of the model `part` that changes whenever one of its files does."""
    files = sorted({tensor.file for tensor in backbone.layout.tensors(part).values()})
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return fingerprint(part, stamps, backbone.layout.config(part), backbone.layout.settings(part))


def remembered(key: list[object], encode: Callable[[], Tensor]) -> Tensor:
    """The tensor that is stored for `key`, a list of JSON values, or else that of `encode`, which is then stored."""
    name = f"{fingerprint(key)}.safetensors"
    with contextlib.suppress(*_UNUSABLE):
        encoding = load((_folder() / name).read_bytes())["encoding"]
        (_folder() / name).touch()  # so that it counts as recent
        return encoding
    encoding = encode()
    with contextlib.suppress(*_UNUSABLE):
        with atomic(_folder() / name) as partial:
            partial.write_bytes(save({"encoding": encoding.contiguous()}))
        for file in sorted(_folder().glob("[!.]*.safetensors"), key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
            file.unlink()
    return encoding


def _folder() -> Path:
    return cached_assets_path("codance", "encodings", "1")
