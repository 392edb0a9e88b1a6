"""The agent's entry point: `python -I -S start.py ARGS`, from a copy of this folder under any name."""

import os
import sys

PACKAGE = "slurmgate_agent"
MODULES = {"sbatch": "submit.recorder", "unwrap": "submit.wrapper"}

if __name__ == "__main__":
    package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
    package.__path__ = [__file__.rpartition("/")[0] or "."]
    module, arguments = MODULES.get(sys.argv[1], "main"), sys.argv[1:]
    if module != "main":
        del arguments[0]
    elif os.path.isabs(arguments[0]) and os.path.isdir(stand_ins := arguments[0] + "/stand-ins"):
        os.environ["PATH"] = f"{stand_ins}:{os.environ.get('PATH', os.defpath)}"
    __import__(f"{PACKAGE}.{module}", fromlist=["main"]).main(arguments)
