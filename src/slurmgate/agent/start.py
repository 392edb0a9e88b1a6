"""The agent's entry point: `python -I -S start.py ARGS`, from a copy of this folder under any name."""

import sys

PACKAGE = "slurmgate_agent"

if __name__ == "__main__":
    package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
    package.__path__ = [__file__.rpartition("/")[0] or "."]
    __import__(PACKAGE + ".main", fromlist=["main"]).main(sys.argv[1:])
