"""Installs the programs that the tests use, where it may. A test whose program is missing says so itself."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.lab.packages import install, missing_for_lab, missing_packages

FROM_DEBIAN = {"git": "git", "jq": "jq", "tcsh": "tcsh", "chromium": "chromium", "gcc": "gcc"}
# For the SPANK plugin that a test compiles.
HEADERS_FROM_DEBIAN = {"/usr/include/stdlib.h": "libc6-dev", "/usr/include/slurm/spank.h": "libslurm-dev"}
FROM_CONDA_FORGE = ("actionlint", "shellcheck", "apptainer")


def install_from_debian(packages: list[str]) -> None:
    try:
        install(packages)
    except InputError as error:
        print(f"warning: {error}", file=sys.stderr)


def install_from_conda_forge(program: str, tools: Path) -> None:
    """Its environment holds helpers that it needs, and much that must stay off the tests' PATH."""
    if not shutil.which("micromamba"):
        print(f"warning: no {program}, and no micromamba to install it with", file=sys.stderr)
        return
    print(f"Installing {program} from conda-forge into {tools}", file=sys.stderr)
    prefix = tools / program
    create = [
        "micromamba",
        "create",
        "-qy",
        "-p",
        prefix,
        "--override-channels",
        "-c",
        "conda-forge",
        program,
    ]
    if subprocess.run(create, stdout=sys.stderr).returncode:
        print(f"warning: micromamba could not install {program}", file=sys.stderr)
        return
    launcher = tools / "path" / program
    launcher.parent.mkdir(exist_ok=True)
    launcher.unlink(missing_ok=True)
    folder = shlex.quote(str(prefix / "bin"))
    launcher.write_text(f'#!/bin/sh\nPATH={folder}:$PATH exec {folder}/{program} "$@"\n')
    launcher.chmod(0o755)


def main(tools: Path) -> None:
    # Apart, so that a distribution without one of the extras still gets its cluster.
    install_from_debian(missing_for_lab())
    headers = [package for header, package in HEADERS_FROM_DEBIAN.items() if not Path(header).exists()]
    install_from_debian([*missing_packages(FROM_DEBIAN), *headers])
    for program in FROM_CONDA_FORGE:
        if not shutil.which(program):
            install_from_conda_forge(program, tools)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
