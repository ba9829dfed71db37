"""`train/train.py` with trouble from the third step on: `slow`, or on the first rank `full`.

With `impatient`, a silent rank is given up in seconds, not minutes.
"""

import os
import resource
import sys
import time
from datetime import timedelta

from codance.cli import main
from codance.distributed import watchdog as watch
from codance.train import trainer

trouble, train_step = sys.argv.pop(), trainer.train_step


def troubled(engine, objective, batches, lr, ranks, step):
    if step == 3 and trouble == "slow":
        for block in engine.model.transformer.blocks:
            block.ffn.register_forward_pre_hook(lambda *_: time.sleep(4))
    if step == 3 and trouble == "full" and os.environ["RANK"] == "0":
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    return train_step(engine, objective, batches, lr, ranks, step)


if trouble == "impatient":
    watch.SILENCE = timedelta(seconds=10)
trainer.train_step = troubled
main(["train", *sys.argv[1:]])
