"""Running `slurmgate doctor` on one pool, and reading what it prints."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from slurmgate.cli.commands.setup.doctor import command

_FINDING = re.compile(
    r"^  (ok|warning|FAILED|not checked) +(work folder|gpu share|file wait|\S+) +(.*(?:\n +To mend: .*)?)",
    re.M,
)


@dataclass
class Diagnosis:
    code: int
    out: str
    err: str

    def topics(self, status):
        return [topic for found, topic, _ in _FINDING.findall(self.out) if found == status]

    def text(self, status, topic):
        """With the remedy."""
        texts = [found[2] for found in _FINDING.findall(self.out) if found[:2] == (status, topic)]
        assert texts, self.out + self.err
        return "\n".join(texts)

    def only_failure(self, topic):
        assert (self.code, self.topics("FAILED")) == (1, [topic]), self.out + self.err
        text = self.text("FAILED", topic)
        assert "To mend: " in text
        return text


class Doctor:
    def __init__(self, folder, pool):
        self.folder = folder
        self.pool = pool
        self.environ = {}

    def start(self, *arguments, **settings):
        return start_doctor(self.folder, self._pools(settings), *arguments, **self.environ)

    def __call__(self, *arguments, **settings):
        """In this process, which saves an interpreter's start."""
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            runner, argv = CliRunner(env=self.environ), [self._pools(settings), *arguments]
            done = runner.invoke(command, argv, standalone_mode=False, catch_exceptions=False)
        return Diagnosis(done.return_value, done.output, "")

    def _pools(self, settings):
        (self.folder / "pools.yaml").write_text(json.dumps({"p": self.pool | settings}))
        return "--pools=pools.yaml"

    def wrap(self, name, script):
        """Puts a script in front of a command on this machine. `$real` is the command."""
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
        path.chmod(0o755)
        self.environ["PATH"] = f"{path.parent}:{os.environ['PATH']}"


def start_doctor(folder, *arguments, **environ):
    argv = [sys.executable, "-m", "slurmgate", "doctor", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, cwd=folder, env=os.environ | environ, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    out, err = process.communicate(timeout=240)
    return Diagnosis(process.returncode, out, err)
