"""Run the command line, as `python -m codance`."""

from codance.cli import main

if __name__ == "__main__":
    main()
