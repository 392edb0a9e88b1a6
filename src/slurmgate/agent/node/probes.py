"""What a node is. Every job imports this, so anything but `os` is imported only where a GPU tool runs."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNKNOWN = "unknown"
TOOL_TIMEOUT_S = 10.0
LONGEST_VALUE = 200


class ToolError(Exception):
    """A GPU vendor's tool gave no usable answer."""


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename


def node_facts(gpus: int) -> dict[str, str]:
    """This node's CPU and system and, for a job with GPUs, their model, driver and CUDA or ROCm."""
    facts = _gpu_facts() if gpus else {}
    facts["cpu"] = cpu_model(_head("/proc/cpuinfo"))
    facts["os"] = _field(_head("/etc/os-release"), "PRETTY_NAME", "=").strip("\"'")
    return {name: value or UNKNOWN for name, value in facts.items()}


def cpu_model(cpuinfo: str) -> str:
    model = _field(cpuinfo, "model name", ":") or _field(cpuinfo, "cpu", ":")
    part = _field(cpuinfo, "CPU part", ":")
    if not model and part:  # Arm has no name there, only numbers
        model = f"Arm implementer {_field(cpuinfo, 'CPU implementer', ':')} part {part}"
    return " ".join(model.split())


def clean_output(text: str) -> str:
    """A probe's answer: the last line that it printed, since banners and warnings come first."""
    if not text.replace("\n", "").isprintable():
        from ..logs.terminal import plain_text

        text = plain_text(text)
    for line in reversed(text.splitlines()):
        visible = "".join(c if c.isprintable() else " " for c in line)
        if visible.strip():
            return " ".join(visible.split())[:LONGEST_VALUE]
    return UNKNOWN


def installed(program: str) -> bool:
    folders = os.environ.get("PATH", os.defpath).split(":")
    return any(os.access(os.path.join(folder, program), os.X_OK) for folder in folders)


def run_tool(*argv: str) -> str:
    import subprocess

    try:
        tool = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise ToolError(f"{argv[0]} cannot be run: {error.strerror}") from None
    try:
        output, errors = (data.decode(errors="replace") for data in tool.communicate(timeout=TOOL_TIMEOUT_S))
    except subprocess.TimeoutExpired:
        tool.kill()  # and no wait: a process stuck in a GPU driver may never end
        raise ToolError(f"{argv[0]} gave no answer in {TOOL_TIMEOUT_S:g} s") from None
    if tool.returncode:
        raise ToolError(f"{argv[0]} exited with {tool.returncode}: {clean_output(output + errors)}")
    return output


def amd_devices(*arguments: str) -> list[dict[str, Any]]:
    """What `amd-smi ARGUMENTS` says of each GPU."""
    import json

    lines = run_tool("amd-smi", *arguments, "--json").splitlines()
    while lines and not lines[0].startswith(("[", "{")):  # a warning about the user's groups
        del lines[0]
    try:
        answer, _ = json.JSONDecoder().raw_decode("\n".join(lines))
    except ValueError:
        raise ToolError("amd-smi printed no JSON") from None
    if isinstance(answer, dict):  # newer releases wrap the list; older ones leave it out for one GPU
        answer = answer.get("gpu_data", [answer])
    devices = answer if isinstance(answer, list) else []
    return [device for device in devices if isinstance(device, dict) and "gpu" in device]


def amd_value(device: dict[str, Any], section: str, *names: str) -> str:
    """The first of the fields that has a value. Their names and shapes differ by release."""
    fields = device.get(section)
    for name in names if isinstance(fields, dict) else ():
        value = device[section].get(name)
        if isinstance(value, dict):
            value = value.get("value")
        if value not in (None, "N/A"):
            return str(value)
    return ""


def main(argv: list[str]) -> int:
    """`node-facts GPUS`: one line of JSON about this node."""
    import json

    print(json.dumps({"node": node_name(), **node_facts(int(argv[0]))}), flush=True)
    return 0


def _gpu_facts() -> dict[str, str]:
    facts = {"gpu": "", "driver": ""}
    for tool, toolkit, ask in (("nvidia-smi", "cuda", _ask_nvidia), ("amd-smi", "rocm", _ask_amd)):
        if not facts["gpu"] and installed(tool):
            facts = {"gpu": "", "driver": "", toolkit: ""}
            try:
                ask(facts)
            except ToolError:
                pass  # what it had found by then stands
    return facts


def _ask_nvidia(facts: dict[str, str]) -> None:
    import re

    listing = run_tool("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    rows = [line.rpartition(",") for line in listing.splitlines() if "," in line]
    facts["gpu"] = _distinct([name for name, _, _ in rows])
    facts["driver"] = _distinct([driver for _, _, driver in rows])
    facts["cuda"] = _distinct(re.findall(r"CUDA (?:UMD )?Version *: *(\d[\d.]*)", run_tool("nvidia-smi")))


def _ask_amd(facts: dict[str, str]) -> None:
    import re

    devices = amd_devices("static", "--asic", "--driver")
    facts["gpu"] = _distinct([amd_value(device, "asic", "market_name") for device in devices])
    facts["driver"] = _distinct(
        [amd_value(device, "driver", "version", "driver_version") for device in devices]
    )
    facts["rocm"] = _distinct(re.findall(r"ROCm version: *(\d[\w.-]*)", run_tool("amd-smi", "version")))


def _distinct(values: list[str]) -> str:
    return ", ".join(sorted({value.strip() for value in values} - {""}))


def _head(path: str) -> str:
    """A file's start only: the kernel is slow to write out /proc/cpuinfo for hundreds of CPUs."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(2048).decode(errors="replace")
    except OSError:
        return ""


def _field(text: str, name: str, separator: str) -> str:
    for line in text.splitlines():
        key, _, value = line.partition(separator)
        if key.strip() == name:
            return value.strip()
    return ""
