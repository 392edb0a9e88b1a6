"""The images of a job: each fetched once, under supervision, and wrapped around the commands that use it."""

from __future__ import annotations

from .. import disk
from ..commands import srun_argv
from ..containers.runtimes import RUNTIMES
from ..failures import Ended, Exit
from ..job import Job
from .tasks import Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..protocol import Container

CLEANUP_TIMEOUT_S = 60.0


class Images:
    def __init__(self, job: Job, container: Container) -> None:
        self._job = job
        self.runtime = RUNTIMES[container["runtime"]](container, job.launch, job.folder, job.secret_env)
        self._fetched: dict[str, Exit] = {}

    def fetch_all(self) -> str:
        """Returns their names, with digests where those are known."""
        workload = self._job.workload
        used = [step["image"] for step in workload["steps"]] + [one["image"] for one in workload["services"]]
        images = list(dict.fromkeys(filter(None, used)))
        for image in images:
            ending = self.fetch(image)
            if ending.code:
                message = f"cannot get the image {image}"
                raise Ended("image", message, log="image.log", exit_code=ending.code, node=ending.node)
        return ", ".join(map(self.runtime.identify, images))

    def fetch(self, image: str) -> Exit:
        if image not in self._fetched:
            argv = self.runtime.prepare(image)
            self._fetched[image] = self._run(argv, self.runtime.prepare_env(image)) if argv else Exit(0)
        return self._fetched[image]

    def clean_up(self) -> None:
        argv, allocation = self.runtime.cleanup(), self._job.allocation
        if argv is None:
            return
        if len(allocation.nodes) > 1 and not self._job.loop.signal:  # a cancelled job can start no step
            argv = [*srun_argv("cleanup", allocation.nodes, 1, 1), *argv]
        child = self._job.spawn(argv, {}, disk.write_to_stderr)
        self._job.loop.wait(lambda: child.code is not None, CLEANUP_TIMEOUT_S)

    def _run(self, argv: list[str], env: dict[str, str]) -> Exit:
        job, log = self._job, self._job.log("image")
        job.current_log = log.name
        job.echo("image", argv)
        ending = Task(job, [job.spawn(argv, {**job.workload["env"], **env}, log.write)]).wait()
        job.current_log = None
        return ending
