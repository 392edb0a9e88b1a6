"""Stand-ins for the GPU vendors' tools, which print what the real ones do."""

import shlex

BANNER = "| NVIDIA-SMI 570.86.15     Driver Version: 570.86.15     CUDA Version: 12.8     |"


def stand_in(folder, name, answers):
    """A program that prints the answer for its arguments, and fails for any others."""
    cases = "".join(
        f"{shlex.quote(arguments)}) printf '%s\\n' {shlex.quote(answer)};;\n"
        for arguments, answer in answers.items()
    )
    script = f'case "$*" in\n{cases}*) echo "Failed to initialize NVML"; exit 9;;\nesac\n'
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}")
    (folder / name).chmod(0o755)


def nvidia_smi(folder, watts):
    power = [f"{index}, GPU-{index}{index}ab-cd, {value}" for index, value in enumerate(watts)]
    answers = {
        "--query-gpu=index,uuid,power.draw --format=csv,noheader,nounits": "\n".join(power),
        "--query-gpu=name,driver_version --format=csv,noheader": "\n".join(
            ["NVIDIA H100 80GB HBM3, 570.86.15"] * len(watts)
        ),
        "": BANNER,
    }
    stand_in(folder, "nvidia-smi", answers)
