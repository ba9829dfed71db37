"""`codance check`."""

from datetime import timedelta
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM


def check(
    name: Annotated[
        str, Argument(metavar="MODEL_OR_CONFIG", help="An adapter, a backbone, a preset or a config file.")
    ],
    settings: Annotated[list[str] | None, Argument(metavar="[key=value ...]", help="As for `codance train`.")] = None,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    wait: Annotated[int, Option(min=1, metavar="SECONDS", help="How long to wait for the other ranks to start.")] = 300,
    local_rank: options.LocalRank = 0,
) -> None:
    """Prove this machine and these weights before a long job. Under a launcher, also prove the ranks."""
    from codance.check.findings import table
    from codance.check.run import Subject, run_checks
    from codance.distributed.ranks import join_ranks

    subject = Subject.named(name, settings or [])
    with join_ranks(timedelta(seconds=wait)) as ranks:
        findings = list(run_checks(subject, sam, dwpose, ranks))
        if ranks.is_first:
            echo(table(findings))
        # Raised here, it also stops any rank that is stuck.
        if failed := [finding for finding in findings if finding.result == "failed"]:
            raise CodanceError(f"the check of the {failed[0].check} failed: {failed[0].details}")
