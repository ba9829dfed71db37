"""`codance demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from codance.core.files import check_writable_folder


def demo(out: Annotated[Path, Option(help="The folder for everything it makes.")] = Path("runs/demo")) -> None:
    """Draw clips, fine-tune nano on them, and make a group dance to one misplaced skeleton."""
    check_writable_folder(out)
    video = out / "demo.mp4"

    from codance.demo import run_demo

    run_demo(video)
    echo(f"Wrote {video} and {video.with_suffix('.gif')}. nano animates drawings; photographs need Wan.")
