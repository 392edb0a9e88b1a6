"""Runs `images.main` as a script, wherever the agent's folder was copied and whatever it is called."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    package = types.ModuleType("slurmgate_agent")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.modules[package.__name__] = package
    sys.exit(importlib.import_module(".images", package.__name__).main(sys.argv[1:]))
