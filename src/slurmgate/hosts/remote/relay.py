"""Answers the driver's requests over an SSH session's standard input and output.

A frame is one line: a marker, then JSON. Whatever else a login prints is passed over.
"""

from __future__ import annotations

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
from typing import Any

MARKER = b"@slurmgate-frame "


def encode(message: dict[str, Any]) -> bytes:
    text = json.dumps(message, default=lambda data: {"/bytes": base64.b64encode(data).decode()})
    return b"\n" + MARKER + text.encode() + b"\n"


def decode(line: bytes) -> dict[str, Any] | None:
    if not line.startswith(MARKER) or not line.endswith(b"\n"):
        return None
    message: dict[str, Any] = json.loads(line[len(MARKER) :], object_hook=_restore_bytes)
    return message


def _restore_bytes(value: dict[str, Any]) -> Any:
    return base64.b64decode(value["/bytes"]) if "/bytes" in value else value


def login_environment() -> dict[str, str]:
    """Sites often set up Slurm or `module` in a profile, which SSH does not read for a command."""
    plain = dict(os.environ)
    if not shutil.which("sbatch"):
        return {**plain, **_from_login_shell()}
    if _has_module(plain) or not _profile_mentions_modules() or not _has_module(login := _from_login_shell()):
        return plain
    path = login.get("PATH", "").split(":")  # Debian's profile starts it afresh.
    dropped = [folder for folder in plain.get("PATH", "").split(":") if folder not in path]
    return {**plain, **login, "PATH": ":".join(dropped + path)}


def _has_module(environ: dict[str, str]) -> bool:
    return "BASH_FUNC_module%%" in environ or "BASH_FUNC_module()" in environ


def _profile_mentions_modules() -> bool:
    """A login shell can be slow, so it is not started for nothing."""
    search = "grep -qsiE 'module|lmod' /etc/profile /etc/profile.d/*.sh ~/.bash_profile ~/.profile"
    return subprocess.run(search, shell=True, stdin=subprocess.DEVNULL).returncode == 0


def _from_login_shell() -> dict[str, str]:
    argv, nothing = ["bash", "-lc", r"printf '\0\0'; exec env -0"], subprocess.DEVNULL
    try:
        printed = subprocess.run(
            argv, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing, timeout=20
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    pairs = (os.fsdecode(item).partition("=") for item in printed.partition(b"\0\0")[2].split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def serve(operations: object) -> None:
    writing = threading.Lock()

    def send(message: dict[str, Any]) -> None:
        with writing:
            sys.stdout.buffer.write(encode(message))
            sys.stdout.buffer.flush()

    def answer(request: dict[str, Any]) -> None:
        try:
            reply = {"value": getattr(operations, request["operation"])(*request["arguments"])}
        except OSError as error:
            reply = {"os_error": [error.errno, error.strerror or str(error), error.filename]}
        except Exception as error:
            reply = {"fault": repr(error)}
        send({"id": request["id"], **reply})

    send({"id": 0, "value": None})
    for line in sys.stdin.buffer:
        request = decode(line)
        if request:  # A thread each, so that a cancellation overtakes a query that hangs.
            threading.Thread(target=answer, args=(request,)).start()
