"""Where a lab keeps things, which ports it uses, and the command line of each daemon."""

import json
import os
import pwd
import socket
from dataclasses import dataclass
from pathlib import Path

from slurmgate.errors import InputError
from slurmgate.files import write_json

FORMAT_VERSION = 1
ADDRESS = "127.0.0.1"
NODES = ("n1", "n2", "n3", "n4")
LOGINS = {"sshd": "login", "sshd2": "login2"}
ACCOUNTING = ("mariadbd", "slurmdbd")
# In starting order.
DAEMONS = ("munged", *ACCOUNTING, "slurmctld", *NODES, *LOGINS)
# The first port of a block is its reservation; munged listens on none, so it has that place.
PORTS_PER_LAB = len(DAEMONS)


def user_name() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name


def search_path() -> str:
    """Daemons live in sbin, which an ordinary user's PATH leaves out."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin", "/sbin"])


def host_name_is_loopback() -> bool:
    """Slurm can listen on every address, or on the one that the host's name has; there is no third way."""
    try:
        return socket.gethostbyname(socket.gethostname()) == ADDRESS
    except OSError:
        return False


@dataclass(frozen=True)
class Layout:
    folder: Path
    first_port: int
    accounting: bool

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "lab.json").exists()

    @classmethod
    def read(cls, folder: Path) -> "Layout":
        path = folder / "lab.json"
        try:
            if path.stat().st_uid != os.geteuid():
                raise InputError(f"{folder}: this lab is another user's; choose another folder with --dir")
            saved = json.loads(path.read_text(encoding="utf-8"))
            if saved["version"] > FORMAT_VERSION:
                raise InputError(f"{path}: a newer slurmgate made this lab; use that one to manage it")
            return cls(folder, int(saved["first_port"]), bool(saved["accounting"]))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{folder}: there is no lab here; start one with `slurmgate lab up`") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: cannot be read as a lab's description: {error}") from None

    def save(self) -> None:
        saved = {"version": FORMAT_VERSION, "first_port": self.first_port, "accounting": self.accounting}
        write_json(self.folder / "lab.json", saved)

    @property
    def daemons(self) -> list[str]:
        return [name for name in DAEMONS if self.accounting or name not in ACCOUNTING]

    @property
    def slurm_conf(self) -> Path:
        return self.folder / "slurm.conf"

    @property
    def renamed_host_conf(self) -> Path:
        """Present where Slurm's daemons must be told that the host's name is `localhost`."""
        return self.folder / "daemons.conf"

    def port(self, daemon: str) -> int:
        return self.first_port + DAEMONS.index(daemon)

    def log(self, name: str) -> Path:
        return self.folder / "log" / f"{name}.log"

    def socket(self, name: str) -> Path:
        return self.folder / "run" / f"{name}.sock"

    def command(self, daemon: str) -> list[str]:
        """Each stays in the foreground, and logs to stderr."""
        if daemon in LOGINS:
            return ["sshd", "-D", "-e", "-f", f"{self.folder}/{daemon}_config"]
        if daemon == "mariadbd":
            return ["mariadbd", f"--defaults-file={self.folder}/mariadb.cnf"]
        if daemon == "munged":
            return [
                "munged",
                "--foreground",
                "--force",
                f"--key-file={self.folder}/munge.key",
                f"--socket={self.socket('munged')}",
                f"--pid-file={self.folder}/run/munged.pid",
                f"--seed-file={self.folder}/run/munge.seed",
            ]
        slurm = ["slurmd", "-D", "-N", daemon] if daemon in NODES else [daemon, "-D"]
        if not self.renamed_host_conf.exists():
            return slurm
        rename = ["LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME=localhost"]
        return ["env", *rename, f"SLURM_CONF={self.renamed_host_conf}", *slurm]
