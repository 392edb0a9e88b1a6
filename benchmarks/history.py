"""Times the regression gate over 1,000 stored runs of 1,000 series, each case in a fresh process.

Usage: python benchmarks/history.py [RUNS]
"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurmgate.history.gate import open_gate
from slurmgate.history.store import record_run
from slurmgate.history.trends import load_trends
from slurmgate.model.manifest import RunIdentity, blank_manifest
from slurmgate.model.record import blank_record, timestamp

SHARDS = 100
LABELS = 10
CASES = {
    "one": "one value",
    "steady": "1,000 steady series",
    "new": "1,000 new series",
    "failing": "1,000 series that have failed for long",
    "trends": "the report's trends",
}


def manifest(run):
    return blank_manifest(RunIdentity("p", str(run), 1, None, "runner"), "nightly", "s.yaml")


def records(run, rng, *, regressed=False):
    for size in range(SHARDS):
        shard = {"id": f"s{size}", "job": "j", "point": {"size": size}, "labels": {}, "pool": "p"}
        record = blank_record(manifest(run), {**shard, "nodes": 1, "gpus": 8}, 1)
        record.update(started_at=timestamp(1.7e9 + 86400 * run), outcome="success", job_passed=True)
        for batch in range(LABELS):
            labels, value = {"batch": batch}, rng.gauss(90 if regressed else 100, 2)
            record["metrics"].append({"name": "speed", "value": value, "unit": None, "labels": labels})
            check = {"metric": "speed", "labels": labels, "passed": not regressed, "kind": "regression"}
            record["checks"].append(check)
        yield record


def measure(case, folder):
    current = list(records(10**4, random.Random(0)))
    started = time.perf_counter()
    if case == "trends":
        load_trends(folder, manifest(10**4), current)
    else:
        gate = open_gate(folder, manifest(10**4))
        for record in current[: 1 if case == "one" else None]:
            config = {"job": "new" if case == "new" else "j", "point": record["point"], "pool": {"name": "p"}}
            for metric in record["metrics"][: 1 if case == "one" else None]:
                assert (gate(config, metric, 0.03, "higher")["passed"] is None) == (case == "new")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = time.perf_counter() - started
    print(f"{CASES[case]}: {seconds:.2f} s, {time.process_time():.2f} s of CPU in all, {peak_mb:.0f} MB")


def main():
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
        return
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        steady, failing = Path(scratch, "steady"), Path(scratch, "failing")
        for run in range(runs):
            record_run(steady, manifest(run), list(records(run, rng)))
            record_run(failing, manifest(run), list(records(run, rng, regressed=run >= 20)))
        print(f"{runs} runs take {sum(path.stat().st_size for path in steady.glob('*/*')) / 1e6:.0f} MB")
        for case in CASES:
            subprocess.run(
                [sys.executable, __file__, case, failing if case == "failing" else steady], check=True
            )


if __name__ == "__main__":
    main()
