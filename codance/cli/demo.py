"""`codance demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from codance.core.files import check_writable_folder


def demo(out: Annotated[Path, Option(help="The folder for everything it makes.")] = Path("runs/demo")) -> None:
    """Make an illustration dance as puppets, and then teach nano a new kind of figure by fine-tuning."""
    check_writable_folder(out)
    video = out / "demo.mp4"

    from codance.demo import LESSON, show_puppets, teach_nano

    show_puppets(video)
    echo(f"Wrote {video} and {video.with_suffix('.gif')}, of puppets. Fine-tuning nano now takes a few minutes.")
    lesson = teach_nano(out)
    echo(f"Fine-tuning took the error ratio on two new birds from {lesson.before:.2f} to {lesson.after:.2f}.")
    echo(f"Wrote {out / LESSON}")
