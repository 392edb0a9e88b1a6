"""Writing a lab's configuration files and keys."""

import json
import os
import re
import secrets
import socket
import subprocess
from pathlib import Path

from slurmgate.lab.layout import ADDRESS, LOGINS, NODES, Layout, host_name_is_loopback, search_path, user_name

CLUSTER_NAME = "lab"
GPUS_PER_NODE = 8
LISTEN_ON_HOST_NAME = ("NoInAddrAny", "NoCtldInAddrAny")
BANNER = "This is a slurmgate lab. Like many login hosts, it greets every connection."


def configure(layout: Layout, extra_conf: str) -> None:
    folder = layout.folder
    for name in ("dev", "log", "run", "spool", "state", "work"):
        (folder / name).mkdir()
    _write(folder / "munge.key", secrets.token_hex(64), private=True)
    _configure_slurm(layout, extra_conf)
    _write(folder / "pools.yaml", _pools(layout))
    _configure_nodes(folder)
    _configure_ssh(layout)
    if layout.accounting:
        _configure_accounting(layout)


def _write(path: Path, text: str, *, private: bool = False) -> None:
    path.touch(mode=0o600 if private else 0o644)
    path.write_text(text, encoding="utf-8")


def _communication(*parameters: str) -> str:
    try:
        socket.getaddrinfo(ADDRESS, None, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
    except socket.gaierror:
        # Slurm asks like this. With only loopback, glibc answers only if either family will do.
        parameters += ("EnableIPv6",)
    return f"CommunicationParameters={','.join(parameters)}\n" if parameters else ""


def _configure_slurm(layout: Layout, extra_conf: str) -> None:
    listen = _communication(*LISTEN_ON_HOST_NAME)
    if host_name_is_loopback():
        host = socket.gethostname().partition(".")[0]
        _write(layout.slurm_conf, f"{_slurm_conf(layout, host)}{listen}{extra_conf}\n")
        return
    # srun keeps the true name, so it must not see that setting. slurmd hands its own file on to jobs.
    prolog = layout.folder / "task_prolog"
    _write(prolog, f"#!/bin/sh\necho export SLURM_CONF={layout.slurm_conf}\n")
    prolog.chmod(0o755)
    for_all = _communication()
    _write(layout.slurm_conf, f"{_slurm_conf(layout, 'localhost')}{for_all}{extra_conf}\n")
    # Of two lines for one setting, Slurm takes the later.
    included = f"TaskProlog={prolog}\nInclude {layout.slurm_conf}\n"
    _write(layout.renamed_host_conf, included + listen if for_all else listen + included)


def _slurm_conf(layout: Layout, host: str) -> str:
    folder = layout.folder
    nodes = "\n".join(
        f"NodeName={node} NodeHostname=localhost NodeAddr={ADDRESS} Port={layout.port(node)} "
        f"CPUs=16 RealMemory=4000 Gres=gpu:{GPUS_PER_NODE}"
        for node in NODES
    )
    accounting = f"""\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost={ADDRESS}
AccountingStoragePort={layout.port("slurmdbd")}
AccountingStoragePass={layout.socket("munged")}
AccountingStorageTRES=gres/gpu
"""
    return f"""\
ClusterName={CLUSTER_NAME}
SlurmUser={user_name()}
SlurmdUser={user_name()}
SlurmctldHost={host}({ADDRESS})
SlurmctldPort={layout.port("slurmctld")}
AuthInfo=socket={layout.socket("munged")}
MailProg=/bin/true

StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/run/slurmctld.pid
SlurmdPidFile={folder}/run/%n.pid
SlurmdLogFile={folder}/log/%n-steps.log

# The nodes claim more than this machine has, and confine nothing.
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu

# React at once: nobody else is waiting for this controller.
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
KillWait=3
ReturnToService=2

{nodes}
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL MaxTime=120 PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL MaxTime=120 PriorityTier=2

{accounting if layout.accounting else ""}"""


def _configure_nodes(folder: Path) -> None:
    # Slurm sets CUDA_VISIBLE_DEVICES only for GPUs that have a device file. Any device will do.
    for index in range(GPUS_PER_NODE):
        (folder / "dev" / f"gpu{index}").symlink_to(os.devnull)
    _write(folder / "gres.conf", f"Name=gpu File={folder}/dev/gpu[0-{GPUS_PER_NODE - 1}]\n")
    # Newer slurmd sets up cgroups even when nothing uses them, which for v2 takes root and systemd.
    plugin = "disabled" if _slurm_version() >= (24, 5) else "cgroup/v1"
    _write(folder / "cgroup.conf", f"CgroupPlugin={plugin}\n")


def _slurm_version() -> tuple[int, ...]:
    said = subprocess.check_output(["slurmd", "-V"], env={"PATH": search_path()}, text=True, timeout=60)
    return tuple(int(number) for number in re.findall(r"\d+", said)[:2])


def _configure_accounting(layout: Layout) -> None:
    folder, password = layout.folder, secrets.token_hex(16)
    slurmdbd = f"""\
SlurmUser={user_name()}
DbdHost=localhost
DbdAddr={ADDRESS}
DbdPort={layout.port("slurmdbd")}
{_communication("NoInAddrAny")}
AuthInfo=socket={layout.socket("munged")}
PidFile={folder}/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost={ADDRESS}
StoragePort={layout.port("mariadbd")}
StorageUser=slurm
StoragePass={password}
"""
    mariadb = f"""\
[mariadbd]
user={user_name()}
datadir={folder}/db
tmpdir={folder}/run
socket={layout.socket("mariadbd")}
bind-address={ADDRESS}
port={layout.port("mariadbd")}
skip-name-resolve
innodb-log-file-size=8M
innodb-flush-log-at-trx-commit=0
innodb-use-native-aio=0
"""
    # slurmdbd would create the database itself, but with MariaDB 11.8's client it dies after doing so.
    setup = f"""\
CREATE DATABASE slurm_acct_db;
GRANT ALL ON slurm_acct_db.* TO slurm@'{ADDRESS}' IDENTIFIED BY '{password}';
"""
    _write(folder / "slurmdbd.conf", slurmdbd, private=True)
    _write(folder / "mariadb.cnf", mariadb)
    _write(folder / "setup.sql", setup, private=True)


def _configure_ssh(layout: Layout) -> None:
    folder = layout.folder
    for key in ("host_key", "user_key"):
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(folder / key)]
        subprocess.run(keygen, stdin=subprocess.DEVNULL, check=True, timeout=60)
    _write(folder / "banner", BANNER + "\n")
    _write(folder / "known_hosts", f"{CLUSTER_NAME} {(folder / 'host_key.pub').read_text('utf-8')}")
    _write(folder / "ssh_config", "".join(_ssh_host(layout, daemon) for daemon in LOGINS))
    for daemon in LOGINS:
        _write(folder / f"{daemon}_config", _sshd_config(layout, daemon))
    if os.geteuid() == 0:
        # Root's sshd insists on this folder, which its system service would have made.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)


def _ssh_host(layout: Layout, daemon: str) -> str:
    return f"""\
Host {LOGINS[daemon]}
  HostName {ADDRESS}
  Port {layout.port(daemon)}
  HostKeyAlias {CLUSTER_NAME}
  UserKnownHostsFile {layout.folder}/known_hosts
  IdentityFile {layout.folder}/user_key
  IdentitiesOnly yes
  KexAlgorithms curve25519-sha256
"""


def _sshd_config(layout: Layout, daemon: str) -> str:
    # Without PAM, root's sshd turns away an account whose password is locked. Only root can use PAM.
    return f"""\
ListenAddress {ADDRESS}:{layout.port(daemon)}
PidFile none
HostKey {layout.folder}/host_key
AuthorizedKeysFile {layout.folder}/user_key.pub
AuthenticationMethods publickey
AllowUsers {user_name()}
StrictModes no
UsePAM {"yes" if os.geteuid() == 0 else "no"}
Banner {layout.folder}/banner
SetEnv SLURM_CONF={layout.slurm_conf}
Subsystem sftp internal-sftp
"""


def _pools(layout: Layout) -> str:
    return f"""\
lab:
  partition: main
  gpus_per_node: {GPUS_PER_NODE}
lab-ssh:
  ssh: [{", ".join(LOGINS.values())}]
  ssh_options: [-F, {json.dumps(f"{layout.folder}/ssh_config")}]
  workdir: {json.dumps(f"{layout.folder}/work")}
  partition: main
  gpus_per_node: {GPUS_PER_NODE}
"""
