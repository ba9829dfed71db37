"""The command line. Each command imports what it needs when it runs, so that `--help` does not wait for torch."""

import os
import sys
from collections.abc import Sequence

import typer

from codance.cli.animate import animate
from codance.cli.benchmark import batch, cases, evaluate
from codance.cli.data import prepare, synth
from codance.cli.demo import demo
from codance.cli.import_checkpoint import import_checkpoint
from codance.cli.mask import mask
from codance.cli.poses import poses
from codance.cli.train import describe_keys, plan, train
from codance.cli.ui import ui
from codance.cli.zero_shot import zero_shot
from codance.core.errors import CodanceError, describe
from codance.core.logs import log_to_terminal

# The libraries' advice would bury our own lines. A user's own settings win.
QUIET = {"TRANSFORMERS_VERBOSITY": "error", "DIFFUSERS_VERBOSITY": "error"}

app = typer.Typer(
    help="Make every subject in a picture dance to one driving motion.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, ui, animate, poses, mask, synth, prepare, plan):
    app.command()(command)
app.command(epilog=describe_keys(), context_settings={"ignore_unknown_options": True})(train)
app.command("import")(import_checkpoint)
for stage in (cases, batch, evaluate, zero_shot):
    app.command()(stage)


def main(arguments: Sequence[str] | None = None) -> None:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    log_to_terminal()
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if status := app(arguments or ["--help"], prog_name="codance", standalone_mode=False):
            sys.exit(status)
    except typer.TyperException as error:
        sys.exit(f"error: {error.format_message()}")
    except (CodanceError, OSError) as error:
        sys.exit(f"error: {describe(error)}")
