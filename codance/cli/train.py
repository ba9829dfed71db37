"""`codance train`, which the launchers' entry points call too, and `codance plan`."""

import json
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli.options import LocalRank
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
    from codance.train.trainer import Trainer

    with join_ranks() as ranks:
        adapter = Trainer(config, ranks).train()
    if ranks.is_first:
        echo(f"The finished adapter is in {adapter}")


def plan(arguments: Settings = None, gpus: Annotated[int, Option(min=1, help="Over all nodes.")] = 1) -> None:
    """Check a run's config and data, and say what it will need. It reads no weights and needs no GPU."""
    config = TrainConfig.from_arguments(arguments or [])

    from codance.train.plan import plan_run

    echo("\n".join(plan_run(config, gpus).lines()))


def describe_keys() -> str:
    """List every config key with its default and description, for the end of `codance train --help`."""
    defaults = TrainConfig().flat()
    entries = []
    for key, field in TrainConfig.leaves():
        # Click does not re-wrap a paragraph that starts with \b.
        entries.append(f"\b\n{key}={json.dumps(defaults[key])}\n    {field.description}")
    return "\n\n".join(entries)
