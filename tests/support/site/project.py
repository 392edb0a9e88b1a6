"""A user's project on a site, run over SSH from the runner or on the login host itself."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.project import Project, Running
from support.site.plan import SITE_PATH, UID

WAYS = ("ssh", "login")


class SiteProject(Project):
    """Its marks and its gate are on the site's board, so they work while the share hangs."""

    def __init__(self, site, way, tmp_path):
        on_share = Path(tempfile.mkdtemp(dir=site.home))
        board = Path(tempfile.mkdtemp(dir=site.board))
        for folder in (on_share, board):
            os.chown(folder, UID, UID)
            folder.chmod(0o755)
        super().__init__(on_share if way == "login" else tmp_path / on_share.name, way, site)
        self.workdir, self.marks_file, self.gate = on_share / "workdir", board / "marks", board / "gate"
        slurm_conf = str(site.layout.slurm_conf) if way == "login" else os.environ["SLURM_CONF"]
        self.env |= {"PATH": f"{self.bin}:{SITE_PATH}", "SLURM_CONF": slurm_conf}

    def suite(self, jobs, **pool):
        super().suite(jobs, **({"ssh": "login"} if self.kind == "ssh" else {}) | pool)

    def start(self, *arguments, env=None):
        if self.kind == "login":
            subprocess.run(["chown", "-hR", f"{UID}:{UID}", self.root], capture_output=True)
        enter = self.cluster.enter("login" if self.kind == "login" else "runner", cwd=self.folder)
        argv = [*enter, *self.prefix, sys.executable, "-m", "slurmgate", *map(str, arguments)]
        streams = self.gate.with_name(f"command-{len(self._started)}")
        self._started.append(Running(argv, "/", {**self.env, **(env or {})}, streams))
        return self._started[-1]
