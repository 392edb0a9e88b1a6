"""A host's first process: it arranges the host's view of the files, and lasts until its input closes."""

import ctypes
import os
import signal
import socket
import stat
import sys
from pathlib import Path

from support.site.plan import GPU_MAJOR, GPUS_PER_NODE, Plan

READ_ONLY, REMOUNT, BIND = 1, 32, 4096
CHECKOUT = Path(__file__).parents[3]
libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str | Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    if libc.mount(source.encode(), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), data.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


def blank(target: str | Path, mode: str = "755") -> None:
    mount("tmpfs", target, "tmpfs", data=f"mode={mode}")


def hold(path: str | Path) -> str:
    """A name for the path that still works once another mount covers it."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def attach(source: str, target: str | Path) -> None:
    if not os.path.exists(target):
        os.makedirs(target)
    mount(source, target, flags=BIND)


def closed_ancestor(path: Path) -> Path | None:
    return next((up for up in reversed(path.parents) if not up.stat().st_mode & stat.S_IXOTH), None)


def arrange(plan: Plan, host: str, cgroups: tuple[str, ...]) -> None:
    disk = plan.disk(host)
    software = sorted({CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")})
    views = {"/tmp": disk / "tmp", "/var/tmp": disk / "var-tmp", "/usr/local/bin": disk / "bin"}
    views |= {plan.folder: plan.folder, "/etc/slurm": plan.folder}
    views |= {f"/etc/{file.name}": file for file in (plan.folder / "etc").iterdir()}
    views |= {path: path for path in software}
    held = {target: hold(source) for target, source in views.items()}
    groups = {Path(*Path(group).parts[:5]): hold(group) for group in cgroups}

    # The user must reach Python, even if that lies in root's home. Nothing else of such a folder shows.
    for closed in set(map(closed_ancestor, software)) - {None}:
        blank(closed)
    blank("/run")
    blank("/dev/shm", "1777")
    for target, source in held.items():
        attach(source, target)
    for path in software:
        mount("", path, flags=REMOUNT | BIND | READ_ONLY)

    # Slurm gets the node's groups as the roots, so it cannot reach any other.
    mount("sysfs", "/sys", "sysfs")
    blank("/sys/fs/cgroup")
    for hierarchy, source in groups.items():
        attach(source, hierarchy)

    os.mkdir("/run/sshd")
    os.mkdir("/run/gpus")
    for index in range(GPUS_PER_NODE if host in plan.nodes else 0):
        os.mknod(f"/run/gpus/{index}", stat.S_IFCHR, os.makedev(GPU_MAJOR, index))
        os.chmod(f"/run/gpus/{index}", 0o666)


def main(folder: str, host: str, *cgroups: str) -> None:
    plan = Plan.read(folder)
    socket.sethostname(host)
    if host == "runner":
        blank(plan.share)
    elif host != "switch":
        arrange(plan, host, cgroups)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("up", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
