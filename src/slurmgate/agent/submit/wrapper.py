"""Stands between Slurm and a script that runs without the agent, so that accounting holds no secret.

Slurm gets the script's directives and a key. On the node, `start.py unwrap BATCH SEALED` opens the rest
and becomes the script, whose signals, output and exit code are then Slurm's business alone.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..failures import EXIT_NOT_STARTED
from ..process import processes
from ..secrets.sealing import seal, unseal
from .sbatch_options import Request
from .stand_ins import FOLDER, KEY_VARIABLE


def wrap(text: str, path: str | None, arguments: Sequence[str], env: Mapping[str, str]) -> tuple[str, bytes]:
    """Returns the key and the sealed bytes. `path` is a file with the text, unless that holds a secret."""
    interpreter = text.partition("\n")[0][2:].strip().split(maxsplit=1)
    script = {"path": path} if path else {"text": text}
    contents = {"interpreter": interpreter, **script, "arguments": list(arguments), "env": dict(env)}
    return seal(json.dumps(contents).encode())


def withheld(request: Request, secrets: Mapping[str, str]) -> list[str]:
    """A script that cannot be wrapped gets only the secrets that its --export names."""
    if request.can_be_wrapped:
        return []
    return sorted(request.exported(secrets).keys() - request.exported(secrets, only_named=True).keys())


def main(argv: list[str]) -> NoReturn:
    batch, sealed = argv
    environ = processes.environment()
    try:
        with open(sealed, "rb") as file:
            script = json.loads(unseal(environ.pop(KEY_VARIABLE, ""), file.read()))
        environ.update(script["env"])
        if f"{batch}/{FOLDER}" not in (path := environ.get("PATH", os.defpath)).split(":"):
            environ["PATH"] = f"{batch}/{FOLDER}:{path}"
        command = [*script["interpreter"], script.get("path") or _nameless(script["text"])]
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the script would too.
            signal.signal(number, signal.SIG_DFL)
        os.execve(command[0], [*command, *script["arguments"]], environ)
    except (OSError, ValueError) as error:
        print(f"slurmgate: cannot start the batch script: {error}", file=sys.stderr)
    raise SystemExit(EXIT_NOT_STARTED)


def _nameless(text: str) -> str:
    """A file that ends with the script, however that ends."""
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(text))
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return f"/proc/{os.getpid()}/fd/{descriptor}"
