"""A sweep whose shards take turns in shared jobs, and what that promises."""

import json
import random

TIME_MIN = 30  # of a shard, and longer than any takes


def has_sharing(seed):
    return seed % 5 >= 3


class Sharing:
    """It has a chance of its own, so that it shifts nothing else of a run."""

    def __init__(self, seed):
        self._chance = chance = random.Random(f"sharing {seed}")
        self.shards = chance.randint(3, 8)
        self.longest_min = chance.choice([None, None, None, 3 * TIME_MIN])  # that the partition allows

    def applied_to(self, job):
        """Shards of one `group` can share. Now and then a job beside others does not."""
        chance, numbers = self._chance, job["matrix"]["n"]
        if len(numbers) < self.shards and chance.random() < 0.2:
            return job
        groups = chance.choice([1, 1, 2])
        return job | {
            "matrix": {"row": [{"n": n, "group": n % groups} for n in numbers]},
            "share": {"axes": ["n"], "max": chance.choice([2, 3, 100, 100])},
            "time": f"{TIME_MIN}m",
        }


def broken(run, records, earned):
    """`earned` gives the error type that a record's workload earns."""
    if refusal := next((line for line in run.world.trace if "this try has run before" in line), None):
        yield f"refused: {refusal}"
    workloads = {one.folder.partition("/shards/")[2]: one for one in run.site.workloads}
    spent = _spent(run)
    for record in records:
        place = f"{record['shard']}/attempt-{record['run_attempt']}"
        for one in record["tries"]:
            name, error = f"{place}/{one['folder']}", one["error"]
            workload = workloads.get(name)
            if workload and workload.has_handed_on and not workload.is_harmed:
                # An interrupt does not wait for a result that nothing tells of.
                is_judged = workload.was_followed or record["run_attempt"] == run.attempt
                if is_judged and (error and error["type"]) != earned(record):
                    yield f"verdict lost: {name} had ended, and got {error and error['type']}"
            if name in spent and _waited_in_vain(run, name, *spent[name]):
                yield f"try spent: the turn of {name} never came, and it got {error['type']}"


def _spent(run):
    """The tries that cost a retry, each with its submission and the try that its job began with."""
    spent, places = {}, {}
    for entry in map(json.loads, (run.out / "ledger.jsonl").read_bytes().splitlines()):
        if entry["kind"] == "intent" and entry.get("tasks"):
            names = [f"{shard}/attempt-{entry['attempt']}/try-{n}" for shard, n in entry["tries"]]
            for name, task in zip(names, entry["tasks"], strict=True):
                places[name] = entry["name"], names[entry["tasks"].index(task)]
        elif entry["kind"] == "ended" and entry["retry_at"] is not None:
            name = f"{entry['shard']}/attempt-{entry['attempt']}/{entry['try']['folder']}"
            spent |= {name: places[name]} if name in places else {}
    return spent


def _waited_in_vain(run, name, batch, first):
    """A job that never begins costs each of its shards a try, or it could be submitted for ever."""
    claims = run.site.claims
    return (batch, name) not in claims and (batch, first) in claims
