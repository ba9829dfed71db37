"""Scoring results against their cases. Start at `run.py`."""

from typing import TYPE_CHECKING

from codance.core.exports import lazy_exports

if TYPE_CHECKING:
    from codance.evaluate.run import evaluate

__all__ = ["evaluate"]
__getattr__ = lazy_exports(evaluate="codance.evaluate.run")
