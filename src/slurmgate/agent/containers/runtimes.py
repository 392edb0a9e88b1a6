"""Turning a command into one that runs in a container, with pyxis or Apptainer. Touches no file."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod

from ..commands import helper_argv

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..commands import Command
    from ..protocol import Container, Launch, Workload

USER_VARIABLE = "SLURMGATE_REGISTRY_USER"
PASSWORD_VARIABLE = "SLURMGATE_REGISTRY_PASSWORD"

# pyxis splits its mounts at the first two, and pastes them between double quotes in a shell script.
_NOT_IN_PYXIS_PATHS = ',:$`"'
_OWN_WRITABLE_LAYER = {"--overlay", "-o", "--writable", "-w", "--writable-tmpfs", "--compat"}

# What only the node knows is left to bash, which then becomes Apptainer.
_PASS_SLURM_VARIABLES = (
    "for v in ${!SLURM*} ${!CUDA_VISIBLE*} ${!ROCR_VISIBLE*}; do "
    'declare -p "APPTAINERENV_$v" &>/dev/null || export "APPTAINERENV_$v=${!v}"; done'
)
_CHOOSE_GPU_VENDOR = (
    'if [[ -e /dev/kfd && ! -e /dev/nvidiactl ]]; then set -- --rocm "$@"; else set -- --nv "$@"; fi'
)
_LAYERS = "d=${APPTAINER_TMPDIR:-/tmp}/%s-$SLURMD_NODENAME"
# Two mounts cannot write to one overlay, so every rank has its own, above those of earlier steps' rank 0.
_STACK_LAYERS = (
    'mkdir -p -m 700 "$d"; [[ -O $d ]] || { echo "$d belongs to another user" >&2; exit 1; }; '
    'own=$d/$n.${SLURM_LOCALID:-${LOCAL_RANK:-0}}; mkdir -p "$own"; set -- --overlay "$own" "$@"; '
    'while ((n--)); do [[ ! -d $d/$n.0 ]] || set -- --overlay "$d/$n.0:ro" "$@"; done'
)
_BECOME_APPTAINER = 'exec apptainer --quiet exec "$@"'


class Wrapping:
    """What a command needs in order to run in a container."""

    def __init__(self, srun_flags: list[str], prefix: list[str], env: dict[str, str]) -> None:
        self.srun_flags = srun_flags
        self.prefix = prefix
        self.env = env


def is_file(image: str) -> bool:
    """Whether an image is named by its path, and so needs no import."""
    if image.startswith(("/", "./", "../")):
        return True
    return ":" not in image and image.endswith((".sif", ".sqsh", ".squashfs"))


def short_hash(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


class ContainerRuntime(ABC):
    """The containers of one try."""

    name: str
    suffix: str  # of an imported image
    needs_srun: bool
    _removal: str  # a script that removes the shared container %s from a node

    def __init__(
        self, container: Container, launch: Launch, try_folder: str, secret_env: dict[str, str]
    ) -> None:
        self._container = container
        self._launch = launch
        self._try_folder = try_folder
        self._secret_env = secret_env
        self._cache = self._absolute(container["cache"] or launch["image_cache"])
        self._sharing: dict[str, list[str]] = {}  # by container name: its steps, in order

    def prepare(self, image: str) -> list[str] | None:
        """The command that puts the image where `wrap` expects it, or says why it cannot run."""
        problem = self._mount_problem()
        if problem:
            return ["bash", "-c", 'echo "$0" >&2; exit 1', f"error: {problem}"]
        if is_file(image):
            return helper_argv("image", "check", self._path(image))
        run = short_hash(os.path.dirname(self._launch["signal"]))
        return helper_argv("image", "fetch", self.name, image, self._cache, self._path(image), run)

    def prepare_env(self, image: str) -> dict[str, str]:
        """The registry's credentials, which only the command of `prepare` gets."""
        user, password = self._container["registry_user"], self._container["registry_password"]
        if is_file(image) or not user or not password:
            return {}
        values = {**os.environ, **self._secret_env}
        return {USER_VARIABLE: values.get(user, ""), PASSWORD_VARIABLE: values.get(password, "")}

    def identify(self, image: str) -> str:
        """The image's name, with the digest that `prepare` found for it, if it found one."""
        if is_file(image) or "@sha256:" in image:
            return image
        cached = os.path.basename(os.path.realpath(self._path(image)))
        return f"{image}@sha256:{cached.split('-')[1]}" if cached.startswith("sha256-") else image

    def wrap_command(self, command: Command, workload: Workload, env: dict[str, str]) -> Wrapping:
        """Steps that have one image share one container."""
        sharing = [step["name"] for step in workload["steps"] if step["image"] == command.image]
        shared = len(sharing) > 1 and command.name in sharing and not command.is_service
        gpus = bool(workload["resources"]["gpus"]) and command.gpus != []
        return self.wrap(command.image or "", command.name, env, gpus, shared)

    def wrap(self, image: str, name: str, env: dict[str, str], gpus: bool, shared: bool) -> Wrapping:
        """`env` wins over the image's. Shared steps see each other's files: wrap them in their order."""
        if shared:
            steps = self._sharing.setdefault(self._name(image), [])
            if name not in steps:
                steps.append(name)
        return self._enter(image, name, env, gpus, shared)

    def cleanup(self) -> list[str] | None:
        """The command that removes the shared containers from a node, for the end of the try."""
        if not self._sharing:
            return None
        return ["bash", "-c", "; ".join(self._removal % name for name in self._sharing)]

    @abstractmethod
    def _enter(self, image: str, name: str, env: dict[str, str], gpus: bool, shared: bool) -> Wrapping: ...

    def _mount_problem(self) -> str | None:
        return None

    def _mounts(self) -> list[tuple[str, str, str]]:
        """Source, target and flags, a folder before what is mounted inside it."""
        mounts = {}
        for mount in self._container["mounts"]:
            source, target, flags = [*mount.split(":", 2), "", ""][:3]
            source = self._absolute(source)
            target = os.path.normpath(target or source)
            mounts[target] = (source, target, flags)
        for folder in (self._launch["cwd"], self._try_folder):
            mounts.setdefault(folder, (folder, folder, ""))
        return [mounts[target] for target in sorted(mounts)]

    def _path(self, image: str) -> str:
        """For an imported image, a link that holds the try to one version however the tag moves."""
        if is_file(image):
            return self._absolute(image)
        return os.path.join(self._cache, "tries", self._key(image) + self.suffix)

    def _name(self, image: str) -> str:
        # pyxis would reuse any container of the same name. Sites' epilogs look for the job's id in front.
        return f"{os.environ.get('SLURM_JOB_ID', 0)}_slurmgate-{self._key(image)}"

    def _key(self, image: str) -> str:
        return short_hash(self._try_folder, self._launch["signal"], image)

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._launch["cwd"], path))


class Pyxis(ContainerRuntime):
    name, suffix, needs_srun = "pyxis", ".sqsh", True
    # The site's `container_scope` decides which prefix pyxis gives the name.
    _removal = 'for c in $(enroot list); do [[ $c != pyxis_*%s ]] || enroot remove -f "$c"; done'

    def _enter(self, image: str, name: str, env: dict[str, str], gpus: bool, shared: bool) -> Wrapping:
        flags = [
            f"--container-image={self._path(image)}",
            "--container-mounts=" + ",".join(":".join(filter(None, mount)) for mount in self._mounts()),
            f"--container-workdir={self._launch['cwd']}",
        ]
        if env:
            flags.append("--container-env=" + ",".join(sorted(env)))
        if shared:
            # Without no_exec, a step would join a running container and take over its variables.
            flags.append(f"--container-name={self._name(image)}:no_exec")
        return Wrapping([*flags, *self._container["options"]], [], dict(env))

    def _mount_problem(self) -> str | None:
        for source, target, _ in self._mounts():
            for path in (source, target):
                for character in _NOT_IN_PYXIS_PATHS:
                    if character in path:
                        return f"pyxis cannot mount {path}, because of the '{character}' in its name"
        return None


class Apptainer(ContainerRuntime):
    name, suffix, needs_srun = "apptainer", ".sif", False
    # An overlay's work folder is left without any permission.
    _removal = _LAYERS + '; [[ ! -O $d ]] || { chmod -R u+rwX "$d"; rm -rf "$d"; }'

    def _enter(self, image: str, name: str, env: dict[str, str], gpus: bool, shared: bool) -> Wrapping:
        options = self._container["options"]
        given = {option.partition("=")[0] for option in options}
        script = [_PASS_SLURM_VARIABLES]
        flags = ["--no-eval", "--pwd", self._launch["cwd"]]
        if gpus and not given & {"--nv", "--rocm"}:
            script.append(_CHOOSE_GPU_VENDOR)
        if not given & _OWN_WRITABLE_LAYER:
            if shared:
                position = self._sharing[self._name(image)].index(name)
                script += [_LAYERS % self._name(image), f"n={position}", _STACK_LAYERS]
            else:
                flags.append("--writable-tmpfs")
        for mount in self._mounts():
            flags += ["--mount", _apptainer_mount(*mount)]
        enter = ["bash", "-ec", "; ".join([*script, _BECOME_APPTAINER]), "apptainer"]
        variables = {f"APPTAINERENV_{variable}": value for variable, value in env.items()}
        return Wrapping([], [*enter, *flags, *options, self._path(image)], variables)


RUNTIMES: dict[str, type[ContainerRuntime]] = {Pyxis.name: Pyxis, Apptainer.name: Apptainer}


def _apptainer_mount(source: str, target: str, flags: str) -> str:
    """A line of CSV, which unlike `--bind` can hold any path."""
    fields = ["type=bind", f"source={source}", f"destination={target}"]
    if "ro" in flags.replace(",", "+").split("+"):
        fields.append("ro")
    return ",".join(
        '"' + field.replace('"', '""') + '"' if set(field) & set(',"\n') else field for field in fields
    )
