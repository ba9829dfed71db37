import numpy as np
import pytest

from codance.subjects.masks import Segmenter


@pytest.fixture
def without_sam(monkeypatch):
    monkeypatch.setattr(Segmenter, "__call__", lambda _, picture, *__: np.ones(picture.shape[:2], np.uint8))
