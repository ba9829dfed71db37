"""The tag by which a video says that it was generated."""

import numpy as np
import pytest

from codance.media.signatures import is_generated_video
from codance.media.video import write_video


@pytest.mark.parametrize("generated", [True, False])
def test_a_video_is_generated_if_it_has_the_tag(tmp_path, generated):
    write_video(tmp_path / "a.mp4", np.zeros((2, 16, 16, 3), np.uint8), 16, generated=generated)
    assert is_generated_video(tmp_path / "a.mp4") == generated


def test_a_file_that_only_quotes_the_tag_is_not_generated(tmp_path):
    (tmp_path / "a.mp4").write_text("AI-generated with codance")
    assert not is_generated_video(tmp_path / "a.mp4")
