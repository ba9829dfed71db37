"""`codance train`, which the launchers call too, `codance plan`, `codance report` and `codance export`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli.options import LocalRank
from codance.core.files import check_inputs
from codance.train.config import TrainConfig

Settings = Annotated[
    list[str] | None, Argument(metavar="[CONFIG.yaml] [key=value ...]", help="`codance train --help` has the keys.")
]


def train(
    arguments: Settings = None,
    local_rank: LocalRank = 0,
) -> None:
    """Train an adapter, or resume the run that is in its output folder."""
    config = TrainConfig.from_arguments(arguments or [])

    from codance.distributed.ranks import join_ranks
    from codance.train.history import History
    from codance.train.trainer import Trainer

    with join_ranks() as ranks:
        adapter = Trainer(config, ranks).train()
    if ranks.is_first:
        if config.steps:
            echo(History.read(config.output).verdict())
        echo(f"The finished adapter is in {adapter}")


def plan(arguments: Settings = None, gpus: Annotated[int, Option(min=1, help="Over all nodes.")] = 1) -> None:
    """Check a run's config and data, and say what it will need. It reads no weights and needs no GPU."""
    config = TrainConfig.from_arguments(arguments or [])

    from codance.train.plan import plan_run

    echo("\n".join(plan_run(config, gpus).lines()))


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN [RUN ...]", help="Runs, finished or not; or one dataset.")],
) -> None:
    """Write report.html in the first run, with the loss curves and sample videos of them all."""
    from codance.data.dataset import INDEX

    if len(runs) == 1 and (runs[0] / INDEX).is_file():
        from codance.data.prepare.datasets import update_report

        echo(f"Wrote {update_report(runs[0])}")
    else:
        from codance.train.report import write_report

        echo(f"Wrote {write_report(runs)}")


def export(
    source: Annotated[Path, Argument(metavar="RUN_OR_CHECKPOINT", help="A run, for its best adapter, or any adapter.")],
    out: Annotated[Path, Option(help="The folder to write.")],
    base_model: Annotated[str | None, Option(help="The hub name of a backbone that you had as a local copy.")] = None,
    licence: Annotated[str | None, Option("--license", help="As the hub names it. [default: the backbone's]")] = None,
) -> None:
    """Write an adapter with its model card, ready to share. It holds none of your paths or clip names."""
    source.stat()
    check_inputs(out, source)

    from codance.train.export import export_adapter

    echo(f"Exported {export_adapter(source, out, base_model, licence)} to {out}")
    echo(f"To publish it: hf upload YOUR_NAME/ADAPTER_NAME {shlex.quote(str(out))}")


def describe_keys() -> str:
    """List every config key with its default and description, for the end of `codance train --help`."""
    defaults = TrainConfig().flat()
    entries = []
    for key, field in TrainConfig.leaves():
        # Click does not re-wrap a paragraph that starts with \b.
        entries.append(f"\b\n{key}={json.dumps(defaults[key])}\n    {field.description}")
    return "\n\n".join(entries)
