"""The way to the login host. Files there are real ones; Slurm's commands go to the simulated cluster."""

import errno
import os
from pathlib import Path

from simulator.commands import Commands
from slurmgate.hosts.host import Unreachable
from slurmgate.hosts.remote.operations import RECEIPT, Operations

_WRITES = ("write", "append", "join", "unpack")


class Link(Operations):
    def __init__(self, site, *, is_ssh):
        super().__init__({})
        self._site, self._world, self._is_ssh = site, site.world, is_ssh
        self._commands = Commands(site)

    def blocks(self, operation):
        return operation in ("run", "submit") or (self._is_ssh and bool(self._site.share_hangs))

    def perform(self, operation, arguments, timeout):
        site, process = self._site, self._world.process
        process.step()
        if self._is_ssh and site.link_down:
            raise Unreachable("ssh: Connection refused")
        if operation not in ("run", "ping") and site.share_hangs:
            self._world.wait(site.share_hangs.left_s)
        if operation in _WRITES and site.share_is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(site.workdir))
        reply = getattr(self, operation)(*arguments)
        process.step()
        if self._is_ssh and site.replies_to_lose and (operation != "names" or site.link_down):
            site.replies_to_lose -= 1
            self._world.note(f"the reply to {operation} is lost")
            raise Unreachable("Connection closed by remote host")
        return reply

    def close(self):
        pass

    def write(self, files, make_folders):
        """Less the agent's source, which nothing here runs."""
        super().write([file for file in files if not file[0].endswith((".py", ".pyc"))], make_folders)

    def run(self, argv, env, timeout):
        code, text, seconds = self._commands.run(argv)
        self._world.wait(seconds)
        return {"code": code, "out": "" if code else text, "err": text if code else ""}

    def submit(self, argv, env, cwd, folder, timeout, give_up_on):
        """sbatch lives on when its caller dies, and may reach the controller late."""
        site, world, receipt, replies, waiters = self._site, self._world, Path(folder, RECEIPT), [], {}

        def send():
            code, text, seconds = self._commands.run(argv)
            world.after(seconds, end, code, text)

        def end(code, text):
            if receipt.exists() and not site.share_is_full:
                receipt.write_text(text)
            site.sbatch_runs_in.remove(folder)
            replies.append({"code": code, "out": "" if site.share_is_full else text, "err": ""})
            world.wake(waiters)

        receipt.touch()
        site.sbatch_runs_in.add(folder)
        world.after(world.chance.choice([0.01, 0.01, 0.01, 1, 8]), send)
        world.process.step()
        world.wait(None, waiters)
        return replies[0]

    def receipt(self, folder):
        return {**super().receipt(folder), "busy": folder in self._site.sbatch_runs_in}
