"""Writing a site's folder: the plain lab's keys and accounting, and what separate hosts need besides."""

import os
from pathlib import Path

from support.site.plan import GPUS_PER_NODE, SITE_PATH, UID, USER, Plan

from slurmgate.lab.configure import CLUSTER_NAME, configure
from slurmgate.lab.layout import Layout


def write_files(plan: Plan, layout: Layout) -> None:
    plan.save()
    configure(layout, "")
    _write_hosts(plan)
    _write_slurm(plan, layout)
    _write_ssh(plan)


def _write_hosts(plan: Plan) -> None:
    for host in plan.hosts:
        (plan.disk(host) / "bin").mkdir(parents=True)
    for public in (plan.board, *(plan.disk(h) / name for h in plan.hosts for name in ("tmp", "var-tmp"))):
        public.mkdir()
        public.chmod(0o1777)
    plan.home.mkdir(parents=True)
    os.chown(plan.home, UID, UID)
    names = "".join(f"{address} {host}\n" for host, address in plan.addresses.items())
    etc = {
        "hosts": f"127.0.0.1 localhost\n{names}",
        "passwd": f"{USER}:*:{UID}:{UID}::{plan.home}:/bin/bash\n{Path('/etc/passwd').read_text()}",
        "group": f"{USER}:x:{UID}:\n{Path('/etc/group').read_text()}",
    }
    (plan.folder / "etc").mkdir()
    for name, text in etc.items():
        (plan.folder / "etc" / name).write_text(text)


def _write_slurm(plan: Plan, layout: Layout) -> None:
    folder = plan.folder
    confinement = "ProctrackType=proctrack/cgroup\nTaskPlugin=task/affinity,task/cgroup\nPrologFlags=Contain"
    changes = f"""\
SlurmctldHost=ctl
AccountingStorageHost=ctl
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=200
KillWait=5
{confinement if plan.cgroups else ""}"""
    nodes = f"NodeName=n[1-{plan.node_count}] Gres=gpu:{GPUS_PER_NODE} {plan.node}"
    loopback = ("NodeName=", "CommunicationParameters=", "DbdAddr=", "#")
    slurm, slurmdbd = (
        [line for line in (folder / name).read_text().splitlines() if not line.startswith(loopback)]
        for name in ("slurm.conf", "slurmdbd.conf")
    )
    layout.slurm_conf.write_text(_last_of_each([nodes, *slurm, *f"{changes}\n{plan.conf}".splitlines()]))
    (folder / "slurmdbd.conf").write_text(_last_of_each(slurmdbd))
    (folder / "gres.conf").write_text(f"Name=gpu File=/run/gpus/[0-{GPUS_PER_NODE - 1}]\n")
    if plan.cgroups:
        (folder / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\nConstrainCores=yes\nConstrainDevices=yes\n"
        )


def _last_of_each(lines: list[str]) -> str:
    """A later line replaces an earlier one for the same setting, node or partition."""
    kept = {}
    for line in filter(None, map(str.strip, lines)):
        key = line.partition("=")[0].lower()
        kept[line.split()[0] if key in ("nodename", "partitionname") else key] = line
    return "".join(f"{line}\n" for line in kept.values())


def _write_ssh(plan: Plan) -> None:
    folder = plan.folder
    (folder / "sshd_config").write_text(f"""\
PidFile none
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
AuthenticationMethods publickey
AllowUsers {USER}
StrictModes no
SetEnv PATH={SITE_PATH}
Subsystem sftp internal-sftp
""")
    (folder / "ssh_config").write_text(f"""\
Host login
  HostName {plan.addresses["login"]}
  User {USER}
  HostKeyAlias {CLUSTER_NAME}
  UserKnownHostsFile {folder}/known_hosts
  IdentityFile {folder}/user_key
  IdentitiesOnly yes
""")
