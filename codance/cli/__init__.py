"""The command line. Each command imports what it needs when it runs, so that `--help` does not wait for torch."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence

import typer

from codance.cli.animate import animate
from codance.cli.benchmark import batch, cases, evaluate
from codance.cli.check import check
from codance.cli.data import prepare, synth
from codance.cli.demo import demo
from codance.cli.import_checkpoint import import_checkpoint
from codance.cli.mask import mask
from codance.cli.poses import poses
from codance.cli.rig import rig
from codance.cli.train import describe_keys, export, plan, report, train
from codance.cli.ui import ui
from codance.cli.zero_shot import zero_shot
from codance.core.errors import describe
from codance.core.logs import log_to_terminal
from codance.core.signals import handling, named, stop

# The libraries' advice would bury our own lines. A user's own settings win.
QUIET = {"TRANSFORMERS_VERBOSITY": "error", "DIFFUSERS_VERBOSITY": "error"}
# By default torch's threads spin for milliseconds as they wait for each other, which starves them on a busy machine.
BRIEF_SPINNING = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
GC_THRESHOLD = 100_000  # new objects between collections. At the default of 700, they slow down the imports.

app = typer.Typer(
    help="Make every subject in a picture dance to one driving motion.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, ui, animate, poses, mask, rig, synth, prepare, plan, check):
    app.command()(command)
app.command(epilog=describe_keys(), context_settings={"ignore_unknown_options": True})(train)
app.command("import")(import_checkpoint)
for stage in (report, export, cases, batch, evaluate, zero_shot):
    app.command()(stage)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, by default from `sys.argv`. Any error exits with status 1 and one line.

    With the environment variable `CODANCE_DEBUG=1`, the error's traceback is printed before that line.
    """
    for name, value in (QUIET | BRIEF_SPINNING).items():
        os.environ.setdefault(name, value)
    gc.set_threshold(GC_THRESHOLD)
    log_to_terminal()
    if arguments is None:
        arguments = sys.argv[1:]
    # A rank may be held in a collective, where no handler would run. So it dies at once, and the next run clears up.
    stop_signals = [] if "LOCAL_RANK" in os.environ else named("SIGTERM", "SIGHUP")
    try:
        with handling(stop_signals, stop):
            status = app(arguments or ["--help"], prog_name="codance", standalone_mode=False)
    except typer.TyperException as error:
        sys.exit(f"error: {error.format_message()}")
    except Exception as error:
        if os.environ.get("CODANCE_DEBUG", "") not in ("", "0"):
            traceback.print_exception(error)
        raise SystemExit(f"error: {describe(error)}") from error
    if status:
        sys.exit(status)
