"""`codance demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from codance.core.files import check_writable_folder


def demo(out: Annotated[Path, Option(help="The folder for everything it makes.")] = Path("runs/demo")) -> None:
    """Teach nano a new kind of figure by fine-tuning, and make a group dance to one skeleton."""
    check_writable_folder(out)
    video = out / "demo.mp4"

    from codance.demo import run_demo

    lesson = run_demo(video)
    echo(f"Fine-tuning took the error ratio on two new birds from {lesson.before:.2f} to {lesson.after:.2f}.")
    echo(f"Wrote {video} and {video.with_suffix('.gif')}. nano animates drawings; photographs need Wan.")
