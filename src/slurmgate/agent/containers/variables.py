"""Getting a command's variables into its container, past the tools that start it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_CARRIER = "SLURMGATE_CARRIED_"
# Settings that are addressed to Slurm, a runtime, its hooks or its downloads. $SLURMGATE_OUT marks a process.
_TOOLS_PREFIXES = (
    *("SLURMGATE_", "SLURM_", "SRUN_", "PYXIS_", "ENROOT_", "APPTAINER", "SINGULARITY", "MELLANOX_"),
    *("NVIDIA_VISIBLE_", "NVIDIA_DRIVER_", "NVIDIA_REQUIRE_", "NVIDIA_DISABLE_", "NVIDIA_MIG_"),
    *("SSL_CERT_", "CURL_CA_BUNDLE", "DOCKER_CONFIG", "DOCKER_HOST"),
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_READ_ONLY_IN_BASH = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS")

# Inside the container. The program is found before PATH changes, and -p leaves $BASH_ENV to that program.
_UNPACK = (
    f'set -- "$(type -P "$1")" "${{@:2}}"; for slurmgate_v in "${{!{_CARRIER}@}}"; do '
    f'export "${{slurmgate_v#{_CARRIER}}}=${{!slurmgate_v}}"; unset "$slurmgate_v"; done; exec "$@"'
)
DELIVER = ["bash", "-pc", _UNPACK, "container"]


def for_tools(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name.startswith(_TOOLS_PREFIXES) or name.lower() in _PROXIES
    }


def can_be_carried(name: str) -> bool:
    return name.isidentifier() and name not in _READ_ONLY_IN_BASH


def carried(name: str) -> str:
    """A name that means nothing to any tool, and that `DELIVER` turns back."""
    return _CARRIER + name
