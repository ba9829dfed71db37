"""The time and memory from a config to the first batch, with the cache built, as a dataset grows.

python benchmarks/start_up.py
"""

import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest import mock

from safetensors.torch import load_file

from codance import cli
from codance.data.dataset import Dataset
from codance.distributed.ranks import Ranks
from codance.train.config import TrainConfig
from codance.train.data.loader import TrainData
from codance.train.inputs import check_inputs

COUNTS = (1_000, 10_000)


def start(data: Path) -> None:
    """Do all that a run does with its data, up to its first batch."""
    config = TrainConfig.from_arguments([f"data.animation={data}", "data.height=32", "data.width=32"])
    _, batches = next(TrainData(config, check_inputs(config, None, Ranks()), Ranks()).steps(after=0))
    next(batches)


def main(folder: Path) -> None:
    """Grow a dataset in `folder` by copying one clip, and measure a start at each size."""
    cli.main(f"synth --out {folder}/cases --count 1 --frames 9 --height 32 --width 32".split())
    data = folder / "data"
    cli.main(["prepare", str(folder / "cases"), "--out", str(data)])
    start(data)
    dataset = Dataset.open(data)
    (entry,) = map(load_file, data.glob("cache/clip-*"))
    (original,) = dataset.clips()

    print("| clips | seconds | MB |\n|---|---|---|")
    for count in COUNTS:
        for number in range(len(dataset.clips()), count):
            clip = dataset.clip(str(number))
            shutil.copytree(original.folder, clip.folder)
            with clip.reference(0).open("a") as picture:
                picture.write(str(number))  # after its end, so that each clip needs an entry of its own
        # Fill the cache with copies of the one real entry, since encoding is not what is measured.
        with mock.patch("codance.train.data.cache._encode_clip", lambda *_: entry):
            start(data)
        began = time.process_time()
        start(data)
        seconds = time.process_time() - began
        tracemalloc.start()
        start(data)
        print(f"| {count:,} | {seconds:.1f} | {tracemalloc.get_traced_memory()[1] / 1e6:.1f} |", flush=True)
        tracemalloc.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
