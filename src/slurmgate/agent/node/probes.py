"""What a node is. Every job imports this, so it needs nothing but `os`."""

import os

UNKNOWN = "unknown"
LONGEST_VALUE = 200


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename


def host_facts() -> dict[str, str]:
    system = _field(_head("/etc/os-release"), "PRETTY_NAME", "=").strip("\"'")
    return {"cpu": cpu_model(_head("/proc/cpuinfo")) or UNKNOWN, "os": system or UNKNOWN}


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
