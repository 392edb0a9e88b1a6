"""Finds the CPUs and memory to ask for with a job's GPUs, and never more than the site would let it have."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from slurmgate.hosts.host import Reply
from slurmgate.model.config import Pool
from slurmgate.schedulers.base import Answer, ControllerAway, Submission
from slurmgate.schedulers.slurm import commands, replies
from slurmgate.schedulers.slurm.capacity import Capacity, Fields
from slurmgate.schedulers.slurm.limits import SHOW_LIMITS, most_per_node
from slurmgate.schedulers.slurm.resources import Share, Wish

_SHOW = r"""
printf 'own_%s = %s\n' user "$(id -un)" partition "$SBATCH_PARTITION" \
  account "$SBATCH_ACCOUNT" qos "$SBATCH_QOS"
printf 'show config\nshow partition\nshow node\n' | scontrol --all --oneliner "$@"
"""
# What these leave of a node, only the controller can tell.
_NARROWING = (
    *("reservation", "gres-flags", "core-spec", "thread-spec", "extra-node-info", "sockets-per-node"),
    *(
        "cores-per-socket",
        "ntasks-per-socket",
        "ntasks-per-core",
        "gpus-per-socket",
        "hint",
        "gpus",
        "ntasks",
    ),
)
_MOST_HALVINGS = 4
_REMEDY = "set `cpus` and `memory`"
_LESS = f"the job has less than its GPUs' share of CPUs and memory ({{}}); {_REMEDY}"


class Shares:
    def __init__(self, pool: Pool, run: Callable[[Sequence[str]], Reply]) -> None:
        self._pool = pool
        self._run = run
        self._capacities: dict[str, Capacity] = {}
        self._limits: dict[str, str] = {}
        self._allowed: dict[str, tuple[Share, str]] = {}

    def find(self, submission: Submission) -> tuple[Share, str]:
        """With a warning, if the job gets less than its share. Raises ControllerAway."""
        wish = Wish(self._pool, submission.resources, submission.flags)
        if submission.own_directives or not (wish.lacks_cpus or wish.lacks_memory):
            return Share(), ""
        capacity = self.capacity(wish)
        partitions = self._setting("partition", wish, capacity)
        excluded = [*self._pool["exclude"], wish.options.get("exclude", "")]
        share = capacity.share(wish, partitions, excluded, self._limit(wish, capacity, partitions))
        if share is None:
            unknown = (
                "scontrol shows no node with the job's GPUs, so it has the site's default CPUs and memory"
            )
            return Share(), f"{unknown}; {_REMEDY}"
        is_whole = share == capacity.share(wish, partitions, excluded, Share())
        warning = "" if is_whole else _LESS.format("a QOS or association limit")
        if share == Share() or not (capacity.has_submit_plugin or wish.has(*_NARROWING)):
            return share, warning
        key = repr((submission.resources, submission.flags))
        if key not in self._allowed:
            found = self._largest_allowed(submission, share)
            if found is None:  # What is in the way is not the share.
                return share, warning
            self._allowed[key] = found[0], found[1] or warning
        return self._allowed[key]

    def partitions(self, wish: Wish) -> list[Fields]:
        capacity = self.capacity(wish)
        return capacity.partitions(self._setting("partition", wish, capacity))

    def capacity(self, wish: Wish) -> Capacity:
        clusters = wish.options.get("clusters", "")
        if clusters not in self._capacities:
            reply = self._run(["sh", "-c", _SHOW, "sh", *([f"--clusters={clusters}"] if clusters else [])])
            if _is_away(reply):
                raise ControllerAway(f"scontrol: {reply.complaint}")
            self._capacities[clusters] = Capacity(reply.out)
        return self._capacities[clusters]

    def _setting(self, name: Literal["partition", "account", "qos"], wish: Wish, capacity: Capacity) -> str:
        return wish.options.get(name) or self._pool[name] or capacity.config.get(f"own_{name}", "")

    def _limit(self, wish: Wish, capacity: Capacity, partitions: str) -> Share:
        """`sbatch --test-only` does not show these limits."""
        config = capacity.config
        if "limits" not in config.get("AccountingStorageEnforce", ""):
            return Share()
        if not self._limits.get(cluster := config["ClusterName"]):
            self._limits[cluster] = self._run(["sh", "-c", SHOW_LIMITS, "sh", cluster]).out
        account, qos = self._setting("account", wish, capacity), self._setting("qos", wish, capacity)
        also = [one.get("QoS", "") for one in capacity.partitions(partitions)]
        return most_per_node(self._limits[cluster], config["own_user"], account, qos, also, wish.nodes)

    def _largest_allowed(self, submission: Submission, share: Share) -> tuple[Share, str] | None:
        refusal = self.refusal(submission, share)
        if not refusal:
            return share, ""
        if self.refusal(submission, Share()):
            return None
        for _ in range(_MOST_HALVINGS):
            share = Share(
                (share.cpus and share.cpus // 2) or None, (share.memory_mb and share.memory_mb // 2) or None
            )
            if not self.refusal(submission, share):
                break
        else:
            share = Share()
        return share, _LESS.format(refusal)

    def refusal(self, submission: Submission, share: Share) -> str:
        program, *flags = commands.sbatch(self._pool, replace(submission, count=1), share)
        reply = self._run([program, "--test-only", *flags])
        if _is_away(reply):
            raise ControllerAway(f"sbatch: {reply.complaint}")
        return replies.read_sbatch(reply.code, reply.err).message or "refused" if reply.code else ""


def _is_away(reply: Reply) -> bool:
    return reply.code is None or replies.read_sbatch(1, reply.err).answer is Answer.CONTROLLER_AWAY
