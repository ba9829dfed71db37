"""How long `codance --help` takes, as a whole process.

python benchmarks/help.py
"""

import statistics
import subprocess
import sys
import timeit
from functools import partial

if __name__ == "__main__":
    ask = partial(subprocess.run, [sys.executable, "-m", "codance", "--help"], check=True, capture_output=True)
    seconds = timeit.repeat(ask, number=1, repeat=21)[1:]  # the first run warms the file cache
    print(f"median {statistics.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")
