"""Each login host on its own: failover would hide a broken one until the day it is needed."""

import shlex
from collections.abc import Callable, Mapping

from slurmgate.doctor.findings import Report
from slurmgate.errors import InputError
from slurmgate.hosts.host import Host, Unreachable
from slurmgate.hosts.ssh import configured
from slurmgate.model.config import Pool

_REMEDIES = {
    "no Python 3.9": "set the pool's `python` to an interpreter that the login hosts and the nodes all have",
    "Permission denied": "give ssh a key that the host accepts, by an agent or `ssh_options: [-i, KEY]`; "
    "slurmgate never answers a prompt",
    "Host key verification": "put the host's key, as your site publishes it, in known_hosts",
    "Could not resolve": "correct the name in the pool's `ssh`, or define it in your SSH configuration",
    "user config": "correct the file after -F in `ssh_options`; a relative path starts at the current folder",
}
_OTHERWISE = (
    "check the host's address, port and firewall, and that `ssh HOST true` works without a prompt; "
    "a login also hangs while its home's file system does"
)


def reach_logins(
    pool: Pool, connect: Callable[[Pool], Host], environ: Mapping[str, str], report: Report
) -> dict[str, Host]:
    """Those that answer, by name."""
    reached = {}
    for name in pool["ssh"]:
        host = connect({**pool, "ssh": [name]})
        try:
            python = host.describe()["python"]
        except InputError as problem:
            report.fail("ssh", f"{name} cannot be tried", str(problem))
        except Unreachable as problem:
            report.fail("ssh", str(problem).removeprefix("ssh "), _remedy(str(problem), name, pool, environ))
        else:
            report.ok("ssh", f"{name} answers, and has {python}")
            reached[name] = host
    return reached


def _remedy(problem: str, name: str, pool: Pool, environ: Mapping[str, str]) -> str:
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in problem), _OTHERWISE)
    # An open master would have let it in without a key.
    if "Permission denied" in problem and (
        path := configured(name, pool["ssh_options"], environ).get("controlpath")
    ):
        master = shlex.join(["ssh", *pool["ssh_options"], "-fNM", name])
        return f"no master is open at your ControlPath {path}: open one with `{master}`, or {remedy}"
    return remedy
