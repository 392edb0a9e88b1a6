"""The images of a job: each fetched once and extracted once on a node, under supervision."""

from __future__ import annotations

from .. import disk
from ..commands import srun_argv
from ..containers.runtimes import RUNTIMES
from ..containers.variables import for_tools
from ..failures import Ended, Exit
from .tasks import Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..commands import Command
    from ..job import Job
    from ..process.output import Sink
    from ..protocol import Container

CLEANUP_TIMEOUT_S = 60.0


class Images:
    def __init__(self, job: Job, container: Container, start: Callable[[Command, Sink], Task]) -> None:
        self._job = job
        self._start = start
        self._tools_env = for_tools(job.workload["env"])
        self.runtime = RUNTIMES[container["runtime"]](container, job.launch, job.folder, job.secret_env)
        self.runtime.shared_folder = job.shared
        self._fetched: dict[str, Exit] = {}

    def fetch_all(self) -> str:
        """Returns their names, with digests where those are known."""
        workload = self._job.workload
        used = [step["image"] for step in workload["steps"]] + [one["image"] for one in workload["services"]]
        images = list(dict.fromkeys(filter(None, used)))
        for image in images:
            ending = self.fetch(image)
            if ending.lost:
                raise ending.launch_failure(f"the extraction of {image}", "image.log")
            if ending.code:
                message = f"cannot get the image {image}"
                raise Ended("image", message, log="image.log", exit_code=ending.code, node=ending.node)
        return ", ".join(map(self.runtime.identify, images))

    def fetch(self, image: str) -> Exit:
        if image not in self._fetched:
            self._job.current_log = self._job.log("image").name
            ending = self._import(image)
            self._fetched[image] = ending if ending.code else self._extract(image)
            self._job.current_log = None
        return self._fetched[image]

    def has(self, image: str) -> bool:
        return image in self._fetched and not self._fetched[image].code

    def clean_up(self) -> None:
        argv, allocation = self.runtime.cleanup(), self._job.allocation
        if argv is None:
            return
        if len(allocation.nodes) > 1 and not self._job.loop.signal:  # a cancelled job can start no step
            argv = [*srun_argv("cleanup", allocation.nodes, 1, 1), *argv]
        child = self._job.spawn(argv, self._tools_env, disk.write_to_stderr)
        self._job.loop.wait(lambda: child.code is not None, CLEANUP_TIMEOUT_S)

    def _import(self, image: str) -> Exit:
        job, argv = self._job, self.runtime.prepare(image)
        job.echo("image", argv)
        env = {**self._tools_env, **self.runtime.prepare_env(image)}
        return Task(job, [job.spawn(argv, env, job.log("image").write)]).wait()

    def _extract(self, image: str) -> Exit:
        command = self.runtime.extraction(image, self._job.workload)
        if command is None:
            return Exit(0)
        log = self._job.log("image")
        log.write(f"extracting the image on {len(command.nodes)} of the job's nodes\n".encode())
        return self._start(command, log.write).wait()
