"""Each command and Python entry point as a whole process, on a small input and on one ten times as large.

python benchmarks/everything.py runs/everything [--only prepare --only evaluate]

It needs the `ffmpeg` program, to make 1080p footage and to be the yardstick for `prepare`.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

CODANCE, PYTHON = f"{sys.executable} -m codance", f"{sys.executable} -c"
DANCE = "--image dance/00000/reference.png --mask dance/00000/mask.png --motion dance/00000/poses.json"
TRAIN = "nano-finetune data.animation=data data.frames=1 data.held_out=0 sample_every=0"
PIXELS = "psnr,ssim,l1,error_ratio,background_change"
READ_FRAMES = "ffmpeg -v error -framerate 16 -pattern_type glob -i"
SYNTH = CODANCE + " synth --seed 77 --subjects 3"

# How each input is made, by the name of its file or folder. {n} is 1 or 10, and {n}0 is ten times that.
INPUTS = {
    "dance": SYNTH + " --out dance --count 1 --frames {n}0 --height 176 --width 288",
    "photo": SYNTH + " --out photo --count 1 --frames 1 --height {photo_height} --width {photo_width}",
    "cases": SYNTH + " --out cases --count $((2 * {n})) --frames 9 --height 176 --width 288",
    "480p": SYNTH
    + " --out 480p --count 1 --frames $((30 * {n})) --height 480 --width 832 && "
    + READ_FRAMES
    + " '480p/00000/target/*.png' -pix_fmt yuv420p 480p/00000/target.mp4 && rm -r 480p/00000/target",
    "answers": "mkdir answers && ffmpeg -v error -i 480p/00000/target.mp4 -vf boxblur=2 answers/00000.mp4",
    "footage": SYNTH + " --out drawn --count 1 --frames $((48 * {n})) --height 270 --width 480 && "
    "mkdir -p footage/x.masks && cp drawn/00000/poses.json footage/x.json && "
    + READ_FRAMES
    + " 'drawn/00000/target/*.png' -vf fps=30,scale=1920:1080,noise=alls=4:allf=t -pix_fmt yuv420p "
    "-colorspace bt709 -preset veryfast -crf 22 footage/x.mp4 && "
    "for i in $(seq $((90 * {n}))); do ln drawn/00000/mask.png footage/x.masks/$i.png; done",
    "data": CODANCE + " prepare cases --out data",
    "run": f"{CODANCE} train {TRAIN} steps=$((2 * {{n}})) output=run",
}


class Row(NamedTuple):
    """One thing that is timed. It writes to the folder `out`, which is new each time."""

    small: str  # its small input, in words; empty if it has only one size
    command: str
    needs: str = ""  # the names of its inputs, in the order in which they are made


ROWS = {
    "`import torch`": Row("", f"{PYTHON} 'import torch'"),
    "`--help`": Row("", f"{CODANCE} --help"),
    "`poses` on keypoints": Row("10 frames", f"{CODANCE} poses dance/00000/poses.json --out out/x.json", "dance"),
    "`mask --mask`": Row(
        "0.09 megapixels",
        f"{CODANCE} mask photo/00000/reference.png --mask photo/00000/mask.png --preview out/x.png",
        "photo",
    ),
    "`animate --dry-run`": Row("10 frames", f"{CODANCE} animate {DANCE} --dry-run --out out/x.png", "dance"),
    "`animate`, refusing a subject": Row(
        "10 frames", f"! {CODANCE} animate {DANCE} --mirror 7 --out out/x.mp4", "dance"
    ),
    "`animate`": Row("10 frames", f"{CODANCE} animate {DANCE} --out out/x.mp4", "dance"),
    "`animate --model nano`": Row("10 frames", f"{CODANCE} animate {DANCE} --model nano --out out/x.mp4", "dance"),
    "`rig`": Row(
        "0.09 megapixels",
        f"{CODANCE} rig photo/00000/reference.png --mask photo/00000/mask.png --out out/x.json",
        "photo",
    ),
    "`PuppetPipeline`": Row(
        "10 frames",
        f"{PYTHON} 'from codance.infer import PuppetPipeline as P; "
        'P()(*(f"dance/00000/{{x}}" for x in ("reference.png", "poses.json", "mask.png")))\'',
        "dance",
    ),
    "`CoDancePipeline`": Row(
        "10 frames",
        f"{PYTHON} 'from codance.infer import CoDancePipeline as P; "
        'P.from_pretrained()(*(f"dance/00000/{{x}}" for x in ("reference.png", "poses.json", "mask.png")))\'',
        "dance",
    ),
    "`batch`": Row("2 cases", f"{CODANCE} batch cases --model nano --out out", "cases"),
    "`evaluate` on pixel metrics": Row(
        "30 frames at 480p", f"cp answers/* out && {CODANCE} evaluate 480p out --metrics {PIXELS}", "480p answers"
    ),
    "`synth`": Row("2 cases", SYNTH + " --out out --count $((2 * {n})) --frames 9"),
    "`prepare`": Row("3 s of 1080p", f"{CODANCE} prepare footage --out out", "footage"),
    "FFmpeg, to `prepare`'s settings": Row(
        "3 s of 1080p",
        "ffmpeg -v error -i footage/x.mp4 -vf fps=16,scale=1280:720 -crf 12 -mbtree 0 out/x.mp4",
        "footage",
    ),
    "`plan`": Row("2 clips", f"{CODANCE} plan {TRAIN}", "cases data"),
    "`train`": Row("2 steps", f"{CODANCE} train {TRAIN} steps=$((2 * {{n}})) output=out", "cases data run"),
    "`report`": Row("2 steps", f"{CODANCE} report run", "cases data run"),
    "`export`": Row("", f"{CODANCE} export run --out out/shared", "cases data run"),
    "`zero-shot`": Row("", f"{CODANCE} zero-shot {{scene}} --out out/x.mp4"),
}
SCENE = Path(__file__).parents[1] / "codance/presets/zero-shot/nano.yaml"


def measure(command: str, folder: Path, scale: int) -> tuple[float, float]:
    """Run a shell command in `folder`. Returns its seconds, and the megabytes that its largest process held."""
    photo = {"photo_height": round(224 * scale**0.5), "photo_width": round(400 * scale**0.5)}
    began = time.perf_counter()
    with (folder / "log").open("w") as log:
        text = command.format(n=scale, scene=SCENE, **photo)
        process = subprocess.Popen(text, shell=True, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{text}\n{(folder / 'log').read_text()[-500:]}")
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def measure_row(row: Row, folder: Path, scale: int) -> tuple[float, float]:
    """Make the row's inputs, and measure it. Anything under three seconds is the best of three runs."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in row.needs.split():
        if not (folder / name).exists():
            measure(INPUTS[name], folder, scale)
    runs: list[tuple[float, float]] = []
    while not runs or (len(runs) < 3 and min(runs)[0] < 3):
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir()
        runs.append(measure(row.command, folder, scale))
    return min(runs)


def two_trainings(folder: Path) -> None:
    """Print how much longer a training takes beside another."""
    alone = measure_row(ROWS["`train`"], folder, 10)[0]
    shutil.rmtree(folder / "out")
    commands = [f"{ROWS['`train`'].command}/{name}" for name in "ab"]
    with ThreadPoolExecutor() as threads:
        together = max(threads.map(lambda command: measure(command, folder, 10)[0], commands))
    print(f"Two trainings at once: {together:.1f} s, which is {together / alone:.2f} times {alone:.1f} s alone")


def main(
    folder: Annotated[Path, typer.Argument(help="Keeps the inputs for the next run.")],
    only: Annotated[list[str] | None, typer.Option(help="Part of a row's name, or 'two trainings'.")] = None,
) -> None:
    """Print a Markdown table."""
    print("| | small input | seconds | MB | ten times the input: seconds | MB |\n|---|---|---|---|---|---|")
    for name, row in ROWS.items():
        if not only or any(part in name for part in only):
            figures = [measure_row(row, folder / str(scale), scale) for scale in ((1, 10) if row.small else (1,))]
            cells = [f"{seconds:.2f} | {megabytes:,.0f}" for seconds, megabytes in figures]
            print(f"| {name} | {row.small} | {' | '.join([*cells, '|'][:2])} |", flush=True)
    if not only or "two trainings" in only:
        two_trainings(folder / "10")


if __name__ == "__main__":
    typer.run(main)
