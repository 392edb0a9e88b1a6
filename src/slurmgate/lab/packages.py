"""Installing the Debian packages that are missing, where that is allowed."""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence

from slurmgate.errors import InputError
from slurmgate.lab.layout import host_name_is_loopback, search_path

# Program: the package that has it.
_CLUSTER = {
    "munged": "munge",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "sshd": "openssh-server",
    "ssh-keygen": "openssh-client",
}
_ACCOUNTING = {"slurmdbd": "slurmdbd", "mariadbd": "mariadb-server"}

# Debian starts a service as it installs it, unless policy-rc.d objects, and enables it for the next boot.
# Services that were there before are left as they are.
_INSTALL = """
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  trap 'exit 1' HUP INT TERM
  printf '#!/bin/sh\\nexit 101\\n' >$policy
  chmod +x $policy
fi
enabled() { find /etc/systemd/system -path '*.wants/*' -printf '%f\\n' 2>/dev/null || true; }
before=$(enabled)
export DEBIAN_FRONTEND=noninteractive
apt-get -qq update
apt-get -qq -y -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@"
for unit in $(enabled | grep -E '^(munge|slurm|mariadb|ssh)' | grep -vxF "$before"); do
  systemctl --quiet disable "$unit" 2>/dev/null || true
done
"""


def missing_packages(packages: Mapping[str, str]) -> list[str]:
    return [name for program, name in packages.items() if not shutil.which(program, path=search_path())]


def missing_for_lab(*, accounting: bool = True) -> list[str]:
    missing = missing_packages(_CLUSTER | (_ACCOUNTING if accounting else {}))
    if not host_name_is_loopback():
        try:
            # Not find_library: Debian's package leaves ldconfig's cache as it was.
            ctypes.CDLL("libnss_wrapper.so")
        except OSError:
            missing.append("libnss-wrapper")
    return missing


def install(missing: Sequence[str]) -> None:
    if not missing:
        return
    names = " ".join(missing)
    as_root = _as_root()
    if as_root is None or not shutil.which("apt-get"):
        raise InputError(
            f"missing packages: {names}. Installing them takes apt-get, and root or sudo without a password. "
            f"On Debian or Ubuntu, run: sudo apt-get install {names}"
        )
    print(f"Installing with apt-get, without starting their services: {names}", file=sys.stderr, flush=True)
    script = [*as_root, "sh", "-ec", _INSTALL, "install", *missing]
    if subprocess.run(script, stdin=subprocess.DEVNULL, stdout=sys.__stderr__).returncode:
        raise InputError(f"apt-get could not install {names}; its reasons are above")


def _as_root() -> list[str] | None:
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") and subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode == 0:
        return ["sudo", "-n"]
    return None
