"""Errors as the page shows them: one plain line, in the page's own labels and with no temporary path."""

import logging
import re
from pathlib import Path

from codance.core.errors import CodanceError, ModelMissing, ModelUnavailable, describe

logger = logging.getLogger(__name__)

# From the words of the commands to those of the page.
WORDING = {
    r"^start: ": "Start: ",
    r"^duration: ": "Length: ",
    r"^fps: ": "Frames a second: ",
    r"^seed: ": "Seed: ",
    r"^rate: ": "The keypoints' frame rate: ",
    r"^\S*delay\S*: ": "Seconds late: ",
    r"^(height|width): ": "Width and Height: ",
    r"^settings: ": "Settings: ",
    r"give both height and width": "Fill in both Width and Height",
    r"Unable to parse input string as an integer.*": "it is too large",
    r"Input should be ": "it must be ",
    r"; `at` is where the feet go.*": "; move their sliders",
    r"; `codance [^`]*` shows them": "",
    r"is sound, which goes to --sound": "is only sound",
    r", or a folder or ZIP of": ", or a ZIP of",
    r"give a lower --memory": "start the page with a lower --memory",
}


def page_message(error: Exception, scratch: Path) -> str:
    """Word any error for the page. What that leaves out of a model's failure goes to the terminal."""
    text = describe(error)
    if isinstance(error, ModelUnavailable):
        logger.warning("%s", text)
        return _model_message(error)
    if not isinstance(error, CodanceError | OSError):
        logger.error("%s", text, exc_info=error)
    text = re.sub(rf"{re.escape(str(scratch))}[/\\]\w+[/\\]", "", text).removeprefix("page: ")
    for pattern, wording in WORDING.items():
        text = re.sub(pattern, wording, text)
    return text


def _model_message(error: ModelUnavailable) -> str:
    is_dwpose = "DWPose" in str(error)
    name = "The model that finds poses" if is_dwpose else "A model"
    fault = "could not be downloaded or found" if isinstance(error, ModelMissing) else "could not be loaded"
    other_way = " Keypoints need no model." if is_dwpose else ""
    return f"{name} {fault}; the terminal says why. Try again.{other_way}"
