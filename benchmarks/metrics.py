"""How long judging a plain shard takes, and how fast large logs are read: python benchmarks/metrics.py"""

import resource
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from slurmgate.metrics.evaluate import evaluate
from slurmgate.metrics.formats import require_format
from slurmgate.metrics.reading.patterns import read_pattern
from slurmgate.model.config import Check

SHARDS = 10_000
LOG_MB = 200
NOISE = "INFO 10:00:00 [engine.py:310] Added request 5f3a, running 31, waiting 0, KV cache usage 41.2%\n"
RESULT = "=== Serving Benchmark Result ===\nSuccessful requests:   10\n======\nloss=1.5\n"


def plain_shards(folder: Path) -> None:
    (folder / "out").mkdir()
    (folder / "results").mkdir()
    (folder / "results/run-0.jsonl").write_text('{"metrics": {"us": 1}}\n')
    check = dict.fromkeys(Check.__annotations__) | {"metric": "us", "where": {}, "max": 2}
    workload = {"steps": [{"name": "run"}], "cases": None, "power": None}
    config = {"workload": workload, "metrics": [], "checks": [check]}
    start = time.process_time()
    for _ in range(SHARDS):
        found = evaluate(
            config, [folder], {"failure": None, "steps": [], "duration_s": 1}, suite_folder=None, gate=None
        )
        assert found.error is None
    print(f"a plain shard: {(time.process_time() - start) / SHARDS * 1000:.2f} ms")


def reading(title: str, metrics: Iterable[object]) -> None:
    start = time.process_time()
    assert list(metrics)
    print(f"{title}: {LOG_MB / (time.process_time() - start):.0f} MB/s")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain_shards(folder)
        log = folder / "large.log"
        for shape, noise in (("lines", NOISE), ("one endless line", "x")):
            with log.open("w") as file:
                file.writelines(noise * (10**6 // len(noise)) for _ in range(LOG_MB))
                file.write("\n" + RESULT)
            reading(f"regex, {shape}", read_pattern(r"loss=(?P<loss>\S+)", log))
            reading(f"serving, {shape}", require_format("serving").read(log))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main()
