"""`codance check`, in which the second rank is killed just before the collectives."""

import os
import signal
import sys

from codance.check import run
from codance.cli import main

if os.environ["RANK"] == "1":
    run.check_collectives = lambda _: os.kill(os.getpid(), signal.SIGKILL)
main(["check", *sys.argv[1:]])
