"""A package's public names, imported on first use so that `codance --help` does not wait for torch or FFmpeg."""

import importlib
from collections.abc import Callable
from typing import Any


def lazy_exports(**modules: str) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` (PEP 562). Each keyword is a name, with the module that defines it."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"no attribute '{name}'; the package exports {', '.join(modules)}")
        return getattr(importlib.import_module(modules[name]), name)

    return get
