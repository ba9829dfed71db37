"""What a launcher runs: `deepspeed train/train.py [CONFIG.yaml] [key=value ...]`, as for `codance train`."""

import sys

from codance.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
