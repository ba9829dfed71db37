"""A run's `report.html`: the loss curves and the sample videos, of one run or of several side by side."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError, describe
from codance.core.ownership import claim_beside
from codance.core.pages import REPORT, free_name, write_page
from codance.data import unrecorded
from codance.data.dataset import Clip
from codance.train.charts import Chart
from codance.train.history import HELD_OUT, History

logger = logging.getLogger(__name__)

TITLES = {
    HELD_OUT: "Held-out loss",
    "loss": "Training loss",
    "grad_norm": "Gradient norm",
    "samples_per_second": "Samples a second",
}
MIN_PAUSE_SECONDS = 20
MAX_SHARE_OF_TIME = 0.01  # that a run spends on its report


def write_report(folders: Sequence[Path]) -> Path:
    """Write the report on these runs in the first one's folder, and return its file."""
    runs = list(map(History.read, folders))
    charts = []
    for column, title in TITLES.items():
        curves = [run.curves.get(column, np.zeros((0, 2))) for run in runs]
        if any(np.isfinite(curve[:, 1]).any() for curve in curves):
            charts.append(Chart.of(title, curves))
    keys = dict.fromkeys(key for run in runs for key in run.settings if key != "output")
    settings = {key: [run.settings.get(key, "") for run in runs] for key in keys}
    groups = [Clip(runs[0].folder / folder).video for folder in runs[0].data.groups]

    with claim_beside(folders[0] / REPORT, adopt=unrecorded.REPORTS) as output:
        file = free_name(output, REPORT)
        with output.writing(file) as partial:
            write_page(
                partial,
                "run.html",
                runs=runs,
                charts=charts,
                sample_steps=sorted({step for run in runs for step in run.samples}),
                settings=settings,
                differences={key: row for key, row in settings.items() if any(each != row[0] for each in row)},
                groups=list(filter(Path.is_file, groups)),
            )
    return file


class LiveReport:
    """Keeps a run's report up to date. A report that cannot be written never stops the run."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._due = folder, 0.0

    def update(self, now: bool = False) -> None:
        """Write the report if it is due, or `now`."""
        began = time.monotonic()
        if began < self._due and not now:
            return
        try:
            write_report([self.folder])
        except (CodanceError, OSError) as error:
            logger.warning("The report was not updated: %s", describe(error))
        self._due = began + max(MIN_PAUSE_SECONDS, (time.monotonic() - began) / MAX_SHARE_OF_TIME)
