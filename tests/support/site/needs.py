"""Whether this machine can host a site."""

import ctypes.util
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

from support.site.plan import CONTROLLERS, GPU_MAJOR, own_cgroups

from slurmgate.errors import InputError
from slurmgate.lab.packages import install, missing_for_lab, missing_packages

NAMESPACES = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
PROGRAMS = {"ip": "iproute2", "unshare": "util-linux"}


def missing_for_site() -> list[str]:
    library = [] if ctypes.util.find_library("fuse3") else ["libfuse3-3"]
    return missing_for_lab() + missing_packages(PROGRAMS) + library


def obstacle() -> str | None:
    if os.geteuid():
        return "it takes root"
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "there is no usable /dev/fuse"
    groups = own_cgroups()
    if lacking := [name for name in CONTROLLERS if not os.access(groups.get(name, ""), os.W_OK)]:
        return f"there is no writable cgroup v1 hierarchy for {', '.join(lacking)}"
    if re.search(rf"^ *{GPU_MAJOR} ", Path("/proc/devices").read_text().partition("Block")[0], re.M):
        return f"a driver has the device number {GPU_MAJOR}, which the stand-in GPUs use"
    if Path(sys.executable).resolve().is_relative_to("/usr/local/bin"):
        return "this Python is in /usr/local/bin, which each host has its own of"
    if missing := missing_for_site() + ([] if importlib.util.find_spec("mfusepy") else ["mfusepy"]):
        return f"missing packages: {' '.join(missing)}. scripts/test-site installs them where it may"
    network = "ip link add name b type bridge && ip link add name v type veth peer name w"
    tried = subprocess.run(
        ["unshare", *NAMESPACES, "--fork", "--mount-proc", "sh", "-c", network],
        capture_output=True,
        text=True,
    )
    return f"cannot make namespaces with a network: {tried.stderr.strip()}" if tried.returncode else None


if __name__ == "__main__" and os.geteuid() == 0:
    try:
        install(missing_for_site())
    except InputError as error:
        print(f"warning: {error}", file=sys.stderr)
