"""A real SPANK plugin that keeps a node from launching a step's tasks, as a failed cgroup set-up does."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

needs_spank = pytest.mark.skipif(
    not (shutil.which("gcc") and Path("/usr/include/slurm/spank.h").exists()),
    reason="a SPANK plugin needs gcc and libslurm-dev",
)

# A step is refused if its $BROKEN_NODES holds the digit of the node's place in the step. With
# $BROKEN_WHILE, only while that file exists.
_SOURCE = r"""
#include <stdint.h>
#include <string.h>
#include <unistd.h>
#include <slurm/spank.h>

SPANK_PLUGIN(broken_nodes, 1)

int slurm_spank_task_post_fork(spank_t spank, int argc, char **argv)
{
    char places[64], flag[4096];
    uint32_t place;

    if (spank_getenv(spank, "BROKEN_NODES", places, sizeof places) != ESPANK_SUCCESS)
        return 0;
    if (spank_getenv(spank, "BROKEN_WHILE", flag, sizeof flag) == ESPANK_SUCCESS && access(flag, F_OK))
        return 0;
    spank_get_item(spank, S_JOB_NODEID, &place);
    return strchr(places, '0' + place) ? -1 : 0;
}
"""


@contextlib.contextmanager
def broken_nodes_plugin(cluster):
    """Slurm reads plugstack.conf for each step, so no daemon is restarted."""
    plugin, stack = Path(cluster.folder, "broken_nodes.so"), Path(cluster.folder, "plugstack.conf")
    if not plugin.exists():
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-xc", "-o", plugin, "-"], input=_SOURCE, text=True, check=True
        )
    stack.write_text(f"required {plugin}\n")
    try:
        yield
    finally:
        stack.unlink()
