"""Slurm's job states, which the local scheduler borrows."""

from enum import Enum, auto


class Phase(Enum):
    WAITING = auto()
    RUNNING = auto()
    ENDING = auto()
    FINAL = auto()
    UNKNOWN = auto()  # neither finished nor passed


_STATES = {
    Phase.WAITING: "PENDING CONFIGURING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT "
    "EXPEDITING POWER_UP_NODE LAUNCH_FAILED",
    Phase.RUNNING: "RUNNING SUSPENDED STOPPED RESIZING SIGNALING",
    Phase.ENDING: "COMPLETING STAGE_OUT",
    Phase.FINAL: "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY NODE_FAIL BOOT_FAIL DEADLINE PREEMPTED",
}
_PHASES = {state: phase for phase, states in _STATES.items() for state in states.split()}


def phase_of(state: str) -> Phase:
    return _PHASES.get(state, Phase.UNKNOWN)
