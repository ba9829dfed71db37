"""Whether a long video drifts, and whether the joins of its windows show.

python benchmarks/long_video.py nano
"""

from typing import Annotated

import numpy as np
import typer
from trials import Row, mean_and_error, run_trials

from codance.distributed.devices import local_device
from codance.evaluate.pixels import error_ratio
from codance.infer import CoDancePipeline
from codance.infer.windows import plan_windows

ENDS = 48  # the frames that are scored at each end


def main(model: str, cases: Annotated[int, typer.Option(min=2)] = 6, frames: int = 400) -> None:
    """Compare the error at the end with that at the start, and the change at joins with that between other frames."""
    pipeline = CoDancePipeline.from_pretrained(model).to(local_device())
    geometry, span = pipeline.geometry, pipeline.config.frames
    windows = plan_windows(geometry.latent_frames(frames), geometry.latent_frames(span), geometry.time_stride)
    starts = np.array([window.start * geometry.time_stride for window in windows])
    # Step n leads from frame n to the next. At a join, a window comes in or goes out.
    is_join = np.isin(np.arange(frames - 1), [*(starts[1:] - 1), *(starts[:-1] + span - 1)])

    first, last, at_joins, elsewhere = [], [], [], []
    for trial in run_trials(pipeline, Row(2, frames=frames), cases, seed=0):
        video, truth, reference = trial.video, trial.scene.frames, trial.scene.reference
        first.append(error_ratio(video[:ENDS], truth[:ENDS], reference))
        last.append(error_ratio(video[-ENDS:], truth[-ENDS:], reference))
        steps = np.abs(np.diff(video, axis=0)).mean((1, 2, 3))
        at_joins.append(steps[is_join].mean())
        elsewhere.append(steps[~is_join].mean())

    print("| measure | here | there | ratio |\n|---|---|---|---|")
    rows = {"Error ratio: end, start": (last, first), "Change a frame: joins, elsewhere": (at_joins, elsewhere)}
    for name, (here, there) in rows.items():
        print(f"| {name} | {mean_and_error(here)} | {mean_and_error(there)} | {np.mean(here) / np.mean(there):.2f} |")


if __name__ == "__main__":
    typer.run(main)
