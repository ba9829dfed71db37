"""Each command's peak memory, as a benchmark gains cases and a video gains frames.

python benchmarks/growth.py
"""

import subprocess
import sys
import tempfile

from codance import cli

MEASURE = (
    "import sys; from codance import cli; from codance.distributed.devices import peak_memory; "
    "cli.main(sys.argv[1:]); print(peak_memory())"
)


def peak(command: str) -> float:
    """Run a codance command in a new process, and return its peak memory in megabytes."""
    job = subprocess.run([sys.executable, "-c", MEASURE, *command.split()], stdout=subprocess.PIPE, check=True)
    return int(job.stdout.split()[-1]) / 1e6


def main(folder: str) -> None:
    """Print each command's peak memory at two sizes. `folder` is for scratch files."""
    peaks: dict[str, list[float]] = {"batch": [], "evaluate": [], "animate": []}
    for count in (20, 200):
        cases, out, case = f"{folder}/cases-{count}", f"{folder}/out-{count}", f"{folder}/long-{count}/00000"
        cli.main(f"synth --out {cases} --count {count} --subjects 2 --frames 9".split())
        peaks["batch"].append(peak(f"batch {cases} --out {out}"))
        peaks["evaluate"].append(peak(f"evaluate {cases} {out} --metrics psnr,ssim,l1,error_ratio,background_change"))
        cli.main(f"synth --out {folder}/long-{count} --count 1 --subjects 2 --frames {2 * count}".split())
        inputs = f"--image {case}/reference.png --mask {case}/mask.png --motion {case}/poses.json"
        peaks["animate"].append(peak(f"animate {inputs} --out {out}.mp4"))
    print("| command | 20 cases or 40 frames, MB | ten times as many, MB | ratio |\n|---|---|---|---|")
    for name, (few, many) in peaks.items():
        print(f"| `{name}` | {few:,.0f} | {many:,.0f} | {many / few:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
