"""What a launcher runs: `torchrun --nproc_per_node 8 infer/batch.py CASES --model MODEL --out RESULTS`."""

import sys

from codance.cli import main

if __name__ == "__main__":
    main(["batch", *sys.argv[1:]])
