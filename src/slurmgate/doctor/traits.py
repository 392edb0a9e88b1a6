"""What a node tells of itself in the probe's answer, and where that matters. None of it fails a pool."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from slurmgate.doctor.findings import Finding, Status
from slurmgate.hosts.host import Host

_LOGIN_TIMEOUT_S = 30.0
_SHARED_DISK = re.compile(r"nfs|lustre|gpfs|ceph|beegfs|panfs|cifs|smb|weka|fuse(?!blk|.*overlay)")
_FLOCK = """
import fcntl, sys, tempfile
with tempfile.NamedTemporaryFile(dir=sys.argv[1], prefix="slurmgate-doctor-") as file:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        print("missing")
"""
_ANY_NODE = rf"""
nearest() {{ local at=$1; until [ -e "$at" ]; do at=$(dirname -- "$at"); done; echo "$at"; }}
flock_in() {{ "$python" -I -S -c {shlex.quote(_FLOCK)} "$(nearest "$1")"; }}
echo "machine=$(uname -m)"
echo "module=$(bash -c 'type -t module' </dev/null | tail -n 1)"
echo "gpus=$(ls /dev/nvidia[0-9]* /dev/kfd | head -n 1)"
echo "work_flock=$(flock_in "$work")"
"""
_RUNTIME = {
    "apptainer": r"""
data=${APPTAINER_TMPDIR:-/tmp}
(: </dev/fuse) || echo fuse=missing
""",
    "pyxis": r"""
data=$(unset ENROOT_DATA_PATH; enroot info | sed -n 's/^ *ENROOT_DATA_PATH=//p')
stack=$(dirname "${SLURM_CONF:-/etc/slurm/slurm.conf}")/plugstack.conf
echo "pyxis=$(cat "$stack" $(sed -n 's/^ *include  *//p' "$stack") | sed 's/#.*//' | grep -m 1 spank_pyxis)"
""",
}
_ANY_RUNTIME = r"""
echo "cache_flock=$(flock_in "$cache")"
echo "data=$data"
[ -z "$data" ] || echo "data_disk=$(df --output=fstype "$(nearest "$data")" | tail -n 1)"
"""
_LOCAL_DISK_REMEDY = {
    "apptainer": "export APPTAINER_TMPDIR as a folder on the nodes' own disk, where slurmgate submits from",
    "pyxis": "ask the site to put ENROOT_DATA_PATH in enroot.conf on the nodes' own disk",
}


@dataclass(frozen=True)
class Traits:
    work: str
    runtime: str | None
    options: Sequence[str]  # the runtime's
    cache: str
    overlooks_gpus: bool

    def script(self) -> str:
        """Prints a NAME=VALUE on each line. It is bash, and needs $python."""
        places = f"work={shlex.quote(self.work)} cache={shlex.quote(self.cache)}"
        return places + _ANY_NODE + (_RUNTIME[self.runtime] + _ANY_RUNTIME if self.runtime else "")

    def findings(self, node: str, answer: str, login: Host) -> Iterator[Finding]:
        told = dict(line.partition("=")[::2] for line in answer.splitlines())
        if "machine" not in told:
            return
        yield from _against_the_login_host(node, told, login)
        if told.get("gpus") and self.overlooks_gpus:
            text = f"{node} has {told['gpus']}, and Slurm counts no GPU there"
            yield Finding(Status.WARNING, "gpus", text, "set the pool's `gres: false`")
        if told.get("work_flock"):
            yield Finding(Status.OK, "locks", f"{self.work} has no flock, which runs do without")
        if self.runtime:
            yield from self._images(self.runtime, node, told)

    def _images(self, runtime: str, node: str, told: Mapping[str, str]) -> Iterator[Finding]:
        if told.get("cache_flock"):
            text = f"{self.cache} has no flock, so jobs that start together each import their image"
            remedy = "set the container's `cache` to a shared folder that has flock, or run one job first"
            yield Finding(Status.WARNING, "locks", text, remedy)
        if _SHARED_DISK.match(disk := told.get("data_disk", "")):
            text = f"{node} extracts images to {told['data']}, which is not its own disk ({disk})"
            yield Finding(Status.WARNING, "images", text, _LOCAL_DISK_REMEDY[runtime])
        if told.get("fuse") and "--unsquash" not in self.options:
            text = f"a job on {node} cannot open /dev/fuse, which Apptainer needs unless it is setuid"
            yield Finding(Status.WARNING, "images", text, "put --unsquash in the container's `options`")
        pyxis = told.get("pyxis", "")
        if pyxis and "container_scope=job" not in pyxis:
            text = "container_scope is global: a killed job's containers stay until your next job there"
            yield Finding(Status.OK, "images", text)
        if re.search(r"use_squashfuse=[1ty]", pyxis):
            text = "use_squashfuse helps only an image that a job starts once; others are extracted"
            yield Finding(Status.OK, "images", text)


def _against_the_login_host(node: str, told: Mapping[str, str], login: Host) -> Iterator[Finding]:
    machine = login.run(["uname", "-m"], _LOGIN_TIMEOUT_S).out.strip()
    if machine and machine != told["machine"]:
        text = f"{node} is {told['machine']}, and the host that submits is {machine}"
        remedy = "build programs and virtual environments in a job, and name images that have the node's kind"
        yield Finding(Status.WARNING, "architecture", text, remedy)
    if told.get("module") in ("function", "file"):
        yield Finding(Status.OK, "module", f"it works in a job on {node}")
    elif login.run(["bash", "-lc", "type -t module"], _LOGIN_TIMEOUT_S).code == 0:
        text = f"a login shell has `module`, and a job on {node} does not"
        remedy = (
            "add `export -f module` to your profile, or source the site's modules script in the job's `run`"
        )
        yield Finding(Status.WARNING, "module", text, remedy)
