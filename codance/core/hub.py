"""Finding and loading a model's files: a folder, a model that ships with codance, or a Hugging Face repository."""

import contextlib
import difflib
import json
import logging
import os
import pickle
import re
import shutil
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub

from codance.core.errors import CodanceError, ModelMissing, ModelUnavailable, find_memory_error, first_line
from codance.core.hub_names import OWNERS, VACE
from codance.core.memory import describe_size

logger = logging.getLogger(__name__)

SHIPPED = Path(__file__).parents[1] / "weights"
WEIGHT_SUFFIXES = (".safetensors", ".onnx")
ANNOUNCED_BYTES = 10**7

# Every error class that these packages define is about a download.
_HTTP_PACKAGES = {"huggingface_hub", "httpx", "httpx2", "http"}
# Every error class that these packages define is about a file that they were given.
_FILE_PACKAGES = {"safetensors", "onnxruntime", "huggingface_hub"}
# These have no error classes: they reject a model's folder with a ValueError, a RuntimeError or the like.
_MODEL_PACKAGES = {"diffusers", "transformers", "tokenizers", "sentencepiece", "accelerate", "huggingface_hub"}
_PROGRAMMING_ERRORS = (TypeError, AttributeError, NameError, ImportError, AssertionError)


def shipped(kind: str, name: str | Path) -> Path | None:
    """Return the folder of the model `name` if it ships with codance. `kind` is a subfolder of `weights/`."""
    return next((folder for folder in SHIPPED.glob(f"{kind}/*") if folder.name == name), None)


def is_hub_name(name: str) -> bool:
    """Whether `name` is a hub repository. If the folder `runs` exists, `runs/typo` is a mistyped path instead."""
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or Path(name).exists():
        return False
    return Path(name).parent.name in OWNERS or not Path(name).parent.exists()


def locate(name: str, patterns: list[str]) -> Path:
    """Return a model's local folder. From the hub, only the files that match `patterns` are downloaded."""
    if is_hub_name(name):
        with downloading(name):
            if any(pattern.endswith(WEIGHT_SUFFIXES) for pattern in patterns):
                _announce_download(name, patterns)
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    folder = Path(name).expanduser()
    if not folder.is_dir():
        hint = "".join(
            f"; did you mean {each}?" for each in difflib.get_close_matches(name.lower(), [*VACE, "nano"], 1)
        )
        raise ModelMissing(f"{name}: no such {'file' if name.endswith(WEIGHT_SUFFIXES) else 'folder'}{hint}")
    return folder.resolve()


def load_frozen(cls: Any, folder: Path, dtype: object, name: object) -> Any:
    """Load a diffusers or transformers model for inference. A missing tensor is an error, where they only warn."""
    with loading(name):
        model, report = cls.from_pretrained(folder, dtype=dtype, use_safetensors=True, output_loading_info=True)
    missing = sorted(report["missing_keys"])
    if missing:
        raise CodanceError(f"{name} lacks {len(missing)} tensors, such as {missing[0]}")
    return model.eval().requires_grad_(False)


@contextlib.contextmanager
def loading(name: object) -> Iterator[None]:
    """Turn a failure to fetch or read the file or model `name` into `ModelUnavailable`.

    A lack of memory and a bug are not the file's fault, so they pass through, with a note of what was loading.
    """
    try:
        yield
    except CodanceError:
        raise
    except Exception as error:
        memory_error = find_memory_error(error)
        if memory_error is not None and isinstance(error, OSError):
            # Callers take an OSError for a bad file.
            raise MemoryError(f"{first_line(memory_error)}, while loading {name}") from error
        if memory_error is None:
            if _is_failed_download(error) or _is_bad_file(error):
                raise ModelUnavailable(f"cannot load {name}: {first_line(error)}") from error
            if _is_absent_entry(error, name):
                raise ModelUnavailable(f"cannot load {name}: it is incomplete ({first_line(error)})") from error
        error.add_note(f"while loading {name}")
        raise


@contextlib.contextmanager
def downloading(name: object, advice: str = "") -> Iterator[None]:
    """Like `loading`, but a failed download raises `ModelMissing`, with `advice` at the end of its message."""
    with loading(name):
        try:
            yield
        except Exception as error:
            if _is_failed_download(error) and find_memory_error(error) is None:
                raise ModelMissing(f"cannot download {name}: {first_line(error)}{advice}") from error
            raise


def _announce_download(name: str, patterns: list[str]) -> None:
    """Say how much is about to be downloaded, and refuse if the disk lacks the room."""
    from huggingface_hub import constants
    from huggingface_hub.errors import DryRunError
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            files = huggingface_hub.snapshot_download(name, allow_patterns=patterns, dry_run=True)
    except DryRunError:  # the hub is out of reach, so the download itself will use the cache or say what is wrong
        return
    size = sum(file.file_size or 0 for file in files if file.will_download)
    cache = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(filter(Path.exists, (cache, *cache.parents)))).free
    if size > free:
        lack = f"{name} needs {describe_size(size)} in {cache}, which has {describe_size(free)} free"
        raise ModelMissing(f"{lack}; make room, or set HF_HOME to another disk")
    if size >= ANNOUNCED_BYTES:
        logger.warning("Downloading %s of %s to %s", describe_size(size), name, cache)


def _is_failed_download(error: Exception) -> bool:
    if "torch.serialization" in _modules_passed(error):  # the file arrived, and is damaged
        return False
    if isinstance(error, OSError) or _package(type(error).__module__) in _HTTP_PACKAGES:
        return True
    # The hub's Xet client raises a plain RuntimeError.
    return isinstance(error, RuntimeError) and _package(_modules_passed(error)[-1]) == "huggingface_hub"


def _is_bad_file(error: Exception) -> bool:
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError | pickle.UnpicklingError):
        return True
    if _package(type(error).__module__) in _FILE_PACKAGES:
        return True
    modules = _modules_passed(error)
    if "torch.serialization" in modules:  # torch.load raises errors of almost any class on a damaged file
        return True
    return _package(modules[-1]) in _MODEL_PACKAGES and not isinstance(error, _PROGRAMMING_ERRORS)


def _is_absent_entry(error: Exception, name: object) -> bool:
    """Whether the `with` block itself looked up a key that the file `name` does not hold."""
    is_from_the_block = len([module for module in _modules_passed(error) if module != __name__]) == 1
    return isinstance(error, LookupError) and is_from_the_block and os.path.isfile(str(name))  # noqa: PTH113


def _modules_passed(error: Exception) -> list[str]:
    """Return the module of each frame in the traceback. The one that raised `error` is last."""
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]


def _package(module: str) -> str:
    return module.partition(".")[0]
