"""Times `slurmgate summarize` over made-up records: python benchmarks/summarize.py [--shards N ...]

One shard in fifty fails with a log, and one in a hundred leaves nothing.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.runs import case, check, counts, manifest_of, metric, one_try, planned, record_of, store

from slurmgate.model.record import make_error

LOG = "step done\n" * 2000 + "RuntimeError: CUDA out of memory\n"


def lay_out(folder: Path, shards: int, metrics: int, cases: int) -> None:
    generator = random.Random(0)
    plan = [
        planned(
            f"bench-{index}",
            point={"batch": 2 ** (index % 10), "layers": index // 10 % 10, "seed": index // 100},
            checks=1,
            cases=cases or None,
        )
        for index in range(shards)
    ]
    manifest = manifest_of(*plan)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    failure = make_error("run", "JobFailed", "exit 1", evidence="try-1/run.log", line_number=2001)
    answers = [case(f"case-{number}") for number in range(cases)]
    for index, shard in enumerate(plan, 1):
        if index % 100 == 99:
            continue
        error = None if index % 50 else failure
        values = [metric(f"metric_{number}", generator.gauss(100, 9), "ms") for number in range(metrics)]
        values += [metric("tflops", generator.gauss(500, 50), case=answer["id"]) for answer in answers]
        record = record_of(
            manifest,
            shard,
            error,
            tries=[one_try(error, wait=index, run=generator.uniform(60, 120))],
            metrics=values,
            checks=[check("metric_0", 100, True, "metric_0 is 100, at most 200")],
            cases=counts(cases) if cases else None,
            environment={f"gpu-{index % 64:02}": {"gpu": "H100", "driver": "570.86", "os": "Ubuntu 22.04"}},
        )
        store(folder / "artifacts", record, log=LOG if error else None, cases=answers or None)


def measure(folder: Path) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and the peak memory in MB."""
    flags = ["--manifest", "manifest.json", "--artifacts", "artifacts", "--out", "out"]
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "slurmgate", "summarize", *flags], cwd=folder, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"summarize exited with {process.returncode}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 100, 1000, 10_000])
    parser.add_argument("--metrics", type=int, default=10, help="per shard")
    parser.add_argument("--cases", type=int, default=0, help="per shard")
    parser.add_argument("--repeat", type=int, default=3, help="the quickest is shown")
    options = parser.parse_args()
    print("| shards | seconds | CPU seconds | peak MB | report.html MB |\n" + "| --- " * 5 + "|")
    for shards in options.shards:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            lay_out(folder, shards, options.metrics, options.cases)
            seconds, cpu, memory = min(measure(folder) for _ in range(options.repeat))
            page = (folder / "out/report.html").stat().st_size / 1e6
            print(f"| {shards:,} | {seconds:.2f} | {cpu:.2f} | {memory:.0f} | {page:.2f} |", flush=True)


if __name__ == "__main__":
    main()
