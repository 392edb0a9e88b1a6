"""Powers a site's hosts on, and removes all of the site when its standard input closes.

The test process holds the other end, so that happens however the test process ends.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support.site.needs import NAMESPACES
from support.site.plan import Plan, joining

from slurmgate.lab.keeper import descendants


def make_cgroup(group: Path) -> None:
    group.mkdir()
    # A new cpuset is empty, and takes no process.
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def thaw(top: Path) -> None:
    """A frozen process, as of a suspended job, outlasts SIGKILL."""
    with contextlib.suppress(OSError):
        for state in top.rglob("freezer.state"):
            state.write_text("THAWED")


def remove_cgroup(top: Path) -> bool:
    with contextlib.suppress(OSError):
        for members in sorted(top.rglob("cgroup.procs"), key=lambda path: -len(path.parts)):
            members.parent.rmdir()
    return not top.exists()


def power_on(plan: Plan, host: str) -> subprocess.Popen[bytes]:
    unshare = ["unshare", *NAMESPACES, "--kill-child", "--mount-proc"]
    groups = plan.cgroups_of(host)
    argv = [*joining(groups), *unshare, sys.executable, "-m", "support.site.boot", plan.folder, host, *groups]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def first_pid(up: subprocess.Popen[bytes]) -> int:
    if not up.stdout.readline():
        sys.exit("a host did not boot")
    return descendants(up.pid)[0]


def main(folder: str) -> None:
    plan, hosts = Plan.read(folder), {}
    try:
        for top in plan.top_cgroups():
            for group in (top, *(top / node for node in plan.nodes)):
                make_cgroup(group)
        for host in plan.hosts:
            hosts[host] = power_on(plan, host)
        firsts = {host: first_pid(up) for host, up in hosts.items()}
        print(json.dumps(firsts), flush=True)
        sys.stdin.read()
    finally:
        # The end of a host's first process is the end of all the others, and of its mounts and links.
        for up in hosts.values():
            up.stdin.close()
        while any(up.poll() is None for up in hosts.values()):
            for top in plan.top_cgroups():
                thaw(top)
            time.sleep(0.02)
        while not all(map(remove_cgroup, plan.top_cgroups())):
            time.sleep(0.02)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
