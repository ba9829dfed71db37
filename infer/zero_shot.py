"""What a launcher runs: `torchrun --nproc_per_node 8 infer/zero_shot.py SCENE.yaml --out VIDEO`."""

import sys

from codance.cli import main

if __name__ == "__main__":
    main(["zero-shot", *sys.argv[1:]])
