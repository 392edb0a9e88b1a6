"""A site's hosts from outside: running things on them, and breaking their network and their share."""

import json
import subprocess
import sys
from pathlib import Path

from support.project import PATIENCE_S, Finished, wait_for
from support.site.needs import NAMESPACES
from support.site.plan import SITE_PATH, UID, USER, Plan, joining

from slurmgate.lab.cluster import LabError

OWN_CODE = {"PYTHONPATH": str(Path(__file__).parents[2]), "FUSE_LIBRARY_NAME": "fuse3"}
GROUP_SIGNALS = "HUP,INT,QUIT,TERM,USR1,USR2"


class Hosts:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.folder, self.nodes = plan, plan.folder, plan.nodes
        self.home, self.board = plan.home, plan.board
        self._daemons: dict[tuple[str, str], int] = {}
        self._warden = subprocess.Popen(
            [sys.executable, "-m", "support.site.warden", plan.folder],
            env={"PATH": SITE_PATH, **OWN_CODE},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.first_pids: dict[str, int] = {}

    def connect(self) -> None:
        """Waits for the hosts, plugs them into the switch, and mounts the share."""
        self.first_pids = json.loads(self._warden.stdout.readline())
        links = ["link add name lan up type bridge"]
        for host in self.plan.addresses:
            links.append(f"link add name {host} type veth peer name eth0 netns {self.first_pids[host]}")
            links.append(f"link set dev {host} master lan up")
        self._ip("switch", *links)
        for host, address in self.plan.addresses.items():
            self._ip(host, "link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
        for host in self.plan.clients:
            self.spawn(host, "share", [sys.executable, "-m", "support.site.share", self.folder], OWN_CODE)

    def has_share(self, host: str) -> bool:
        return f" {self.plan.share} fuse" in Path(f"/proc/{self.first_pids[host]}/mounts").read_text()

    def down(self) -> None:
        self._warden.communicate(timeout=PATIENCE_S)

    def enter(self, host: str, *, root: bool = False, cwd: Path | None = None) -> list[str]:
        """Words to put before a command. A signal to its process group reaches the command alone."""
        root = root or host not in self.plan.clients
        user = [] if root else [f"--setuid={UID}", f"--setgid={UID}"]
        return [
            *joining(self.plan.cgroups_of(host)),
            *("env", f"--ignore-signal={GROUP_SIGNALS}"),
            *("nsenter", f"--target={self.first_pids[host]}", *NAMESPACES, *user),
            *("env", "--default-signal", f"--chdir={cwd or ('/' if root else self.home)}"),
            *([] if root else [f"HOME={self.home}", f"USER={USER}", f"LOGNAME={USER}"]),
        ]

    def call(self, host: str, script: str, *, root: bool = False) -> Finished:
        """Runs a bash script: as the user on the login host and the nodes, elsewhere as root."""
        done = subprocess.run(
            [*self.enter(host, root=root), "bash", "-c", script],
            env={"PATH": SITE_PATH, "SLURM_CONF": f"{self.folder}/slurm.conf"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_S,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def sh(self, host: str, script: str, *, root: bool = False) -> str:
        """The output of a script that must succeed."""
        done = self.call(host, script, root=root)
        if done.code:
            raise LabError(f"on {host}, `{script}` exited {done.code}: {done.stderr or done.stdout}")
        return done.stdout

    def tmp(self, host: str) -> Path:
        return self.plan.disk(host) / "tmp"

    def install(self, name: str, text: str, hosts: list[str] | None = None) -> None:
        """Puts a program into /usr/local/bin: of every node, unless hosts are named."""
        for host in hosts or self.nodes:
            program = self.plan.disk(host) / "bin" / name
            program.write_text(text)
            program.chmod(0o755)

    def log(self, host: str, daemon: str) -> Path:
        return self.folder / "log" / f"{host}-{daemon}.log"

    def spawn(self, host: str, daemon: str, argv: list, env: dict[str, str]) -> None:
        """Detached, so that nothing outside the host waits for it, or stops when it does."""
        detach = ["sh", "-c", 'setsid env --default-signal "$@" >&2 & echo $!', "detach"]
        with self.log(host, daemon).open("ab") as log:
            self._daemons[host, daemon] = int(
                subprocess.check_output(
                    [*self.enter(host, root=True), *detach, *argv], env={"PATH": SITE_PATH, **env}, stderr=log
                )
            )

    def is_spawned(self, host: str, daemon: str) -> bool:
        return (host, daemon) in self._daemons and self._process(host, daemon).exists()

    def signal(self, host: str, daemon: str, name: str) -> None:
        self.sh(host, f"kill -{name} {self._daemons[host, daemon]}", root=True)

    def _process(self, host: str, daemon: str) -> Path:
        return Path(f"/proc/{self.first_pids[host]}/root/proc/{self._daemons[host, daemon]}")

    def cut(self, host: str) -> None:
        """Its packets vanish. Its share still answers, unless that hangs too."""
        self._ip("switch", f"link set dev {host} nomaster")

    def hang(self, host: str) -> None:
        """What the host's caches cannot answer waits, as on a hard NFS mount whose server is away."""
        self.signal(host, "share", "STOP")
        threads = self._process(host, "share") / "task"
        wait_for(lambda: all(") T " in stat.read_text() for stat in threads.glob("*/stat")), "the hang")

    def heal(self, host: str) -> None:
        """Ends both `cut` and `hang`."""
        self._ip("switch", f"link set dev {host} master lan")
        if host in self.plan.clients:
            self.signal(host, "share", "CONT")

    def _ip(self, host: str, *commands: str) -> None:
        argv = ["nsenter", f"--target={self.first_pids[host]}", "--net", "ip", "-batch", "-"]
        subprocess.run(argv, input="\n".join(commands), text=True, env={"PATH": SITE_PATH}, check=True)
