"""`torchrun -m codance.train` takes the arguments of `codance train`."""

import sys

from codance.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
