"""The images of a job: each fetched once, under supervision, and wrapped around the commands that use it."""

from __future__ import annotations

from .. import disk
from ..failures import Ended, Exit
from ..launch.commands import srun_argv
from ..launch.tasks import Task
from .runtimes import ContainerRunner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..launch.commands import Command
    from ..launch.launcher import Launcher
    from ..protocol import Container, Workload
    from .runtimes import Wrapping

CLEANUP_TIMEOUT_S = 60.0


def images_of(workload: Workload) -> list[str]:
    used = [step["image"] for step in workload["steps"]] + [each["image"] for each in workload["services"]]
    return list(dict.fromkeys(filter(None, used)))


def wrap(runner: ContainerRunner, workload: Workload, command: Command, env: dict[str, str]) -> Wrapping:
    """Steps that have one image share one container."""
    sharing = [step["name"] for step in workload["steps"] if step["image"] == command.image]
    shared = len(sharing) > 1 and command.name in sharing and not command.is_service
    gpus = bool(workload["resources"]["gpus"]) and command.gpus != []
    return runner.wrap(command.image or "", command.name, env, gpus, shared)


class Images:
    def __init__(self, launcher: Launcher, container: Container) -> None:
        self._launcher = launcher
        self._job = job = launcher.job
        self._runner = ContainerRunner(container, job.launch, job.folder, job.secret_env)
        self._fetched: dict[str, Exit] = {}
        self.need_srun = container["runtime"] == "pyxis"

    def fetch_all(self) -> str:
        """Returns their names, with digests where those are known."""
        images = images_of(self._job.workload)
        for image in images:
            ending = self.fetch(image)
            if ending.code:
                message = f"cannot get the image {image}"
                raise Ended("image", message, log="image.log", exit_code=ending.code, node=ending.node)
        return ", ".join(map(self._runner.identify, images))

    def fetch(self, image: str) -> Exit:
        if image not in self._fetched:
            argv = self._runner.prepare(image)
            self._fetched[image] = self._run(argv, self._runner.prepare_env(image)) if argv else Exit(0)
        return self._fetched[image]

    def wrap(self, command: Command, env: dict[str, str]) -> Wrapping:
        return wrap(self._runner, self._job.workload, command, env)

    def clean_up(self) -> None:
        argv, allocation = self._runner.cleanup(), self._job.allocation
        if argv is None:
            return
        if len(allocation.nodes) > 1 and not self._job.loop.signal:  # a cancelled job can start no step
            argv = [*srun_argv("cleanup", allocation.nodes, 1, 1), *argv]
        child = self._launcher.spawn(argv, {}, disk.write_to_stderr)
        self._job.loop.wait(lambda: child.code is not None, CLEANUP_TIMEOUT_S)

    def _run(self, argv: list[str], env: dict[str, str]) -> Exit:
        job, log = self._job, self._job.log("image")
        job.current_log = log.name
        self._launcher.echo("image", argv)
        ending = Task(job, [self._launcher.spawn(argv, {**job.workload["env"], **env}, log.write)]).wait()
        job.current_log = None
        return ending
