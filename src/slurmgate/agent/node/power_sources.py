"""Reading each GPU's power from nvidia-smi, amd-smi or a DCGM exporter."""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Callable, Mapping
from typing import NamedTuple

from .gpu_tools import ToolError, amd_devices, amd_value, run_tool

DEFAULT_DCGM_URL = "http://localhost:9400/metrics"
_DCGM_TIMEOUT_S = 3
_DCGM_MOST_BYTES = 16 * 2**20
_DCGM_SAMPLE = re.compile(r"^DCGM_FI_DEV_POWER_USAGE\{(.*)\} +(\S+)", re.MULTILINE)
_DCGM_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
# DCGM reports a missing reading as a huge number.
_MOST_WATTS = 100_000
# Slurm's come first: they number the node's GPUs, where the others may count within the job's cgroup.
_GPU_VARIABLES = (
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
)


class Reading(NamedTuple):
    number: str
    uuid: str
    watts: float | None


def choose_source(source: str, url: str | None) -> Callable[[], list[Reading]]:
    if source == "dcgm" or (source == "auto" and url):
        return lambda: read_dcgm(url or DEFAULT_DCGM_URL)
    return _TOOLS.get(source, _read_any_tool)


def read_nvidia() -> list[Reading]:
    listing = run_tool("nvidia-smi", "--query-gpu=index,uuid,power.draw", "--format=csv,noheader,nounits")
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines()]
    return [Reading(row[0], row[1], _watts(row[2])) for row in rows if len(row) == 3 and row[0].isdigit()]


def read_amd() -> list[Reading]:
    names = ("socket_power", "current_socket_power", "average_socket_power", "current_power")
    return [
        Reading(str(device["gpu"]), "", _watts(amd_value(device, "power", *names)))
        for device in amd_devices("metric", "--power")
    ]


def read_dcgm(url: str) -> list[Reading]:
    import http.client
    import urllib.request

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=_DCGM_TIMEOUT_S) as reply:
            text = reply.read(_DCGM_MOST_BYTES).decode(errors="replace")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ToolError(f"the DCGM exporter cannot be read: {error}") from None
    readings = {}  # by GPU, because each MIG instance repeats its GPU's power
    for labels, value in _DCGM_SAMPLE.findall(text):
        named = dict(_DCGM_LABEL.findall(labels))
        if named.get("gpu", "").isdigit():
            readings[int(named["gpu"])] = Reading(named["gpu"], named.get("UUID", ""), _watts(value))
    return [readings[number] for number in sorted(readings)]


def allocated(readings: list[Reading], gpus: int, environ: Mapping[str, str]) -> list[float | None]:
    """The watts of the allocation's GPUs, in its order. A job that asks for none gets all that show."""
    if not readings:
        raise ToolError("the power source lists no GPU")
    # Where a cgroup hides other jobs' GPUs, a tool numbers the rest from 0.
    if not gpus or [reading.number for reading in readings] == [str(number) for number in range(gpus)]:
        named = environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        if sorted(named) != sorted(reading.number for reading in readings):
            return [reading.watts for reading in readings]
    else:
        lists = (environ[variable].split(",") for variable in _GPU_VARIABLES if environ.get(variable))
        named = next(lists, [str(number) for number in range(gpus)])[:gpus]
    return [_find(readings, name.strip()) for name in named]


def _find(readings: list[Reading], name: str) -> float | None:
    for reading in readings:
        if reading.number == name or (name.startswith("GPU-") and reading.uuid.startswith(name)):
            return reading.watts
    return None


def _read_any_tool() -> list[Reading]:
    error = ToolError("neither nvidia-smi nor amd-smi is installed")
    for tool, read in _TOOLS.items():
        if shutil.which(tool):
            try:
                return read()
            except ToolError as failure:  # some sites install both tools on every node
                error = failure
    raise error


def _watts(text: str) -> float | None:
    try:
        watts = float(text.removesuffix("W"))
    except ValueError:
        return None  # [N/A], [Unknown Error]
    return watts if math.isfinite(watts) and 0 <= watts < _MOST_WATTS else None


_TOOLS: dict[str, Callable[[], list[Reading]]] = {"nvidia-smi": read_nvidia, "amd-smi": read_amd}
