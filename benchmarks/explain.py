"""How fast `explain_log` reads logs of several kinds. Usage: python benchmarks/explain.py [MEGABYTES]"""

import random
import string
import sys
import tempfile
import time
from pathlib import Path

from slurmgate.verdict.explain import explain_log

rng = random.Random(0)
WORDS = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
KINDS = {
    "training": lambda n: f"{n % 8}: iteration {n} | loss {rng.random():.4f} | {rng.random():.2f} ms\n",
    "serving": lambda n: f'\x1b[32mINFO\x1b[0m: 10.0.0.1:{n} - "POST /v1/completions HTTP/1.1" 200 OK\n',
    "counters": lambda n: f"gpu {n % 8} step {n} errors=0 failed=0 memory {rng.random():.2f} GiB xid 0\n",
    "nccl debug": lambda n: f"n1:{n}:9 [0] NCCL INFO AllReduce: opCount {n:x} buff {rng.getrandbits(48):x}\n",
    "progress bar": lambda n: f"\r{n % 100}%|#####     | {n}/100000 [00:01<00:09, {rng.random():.2f}it/s]",
    "warnings": lambda n: f"WARNING step {n}: ValueError: sample {rng.getrandbits(20)} is too long\n",
    "no line alike": lambda n: " ".join(rng.choices(WORDS, k=14)) + "\n",
}


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for kind, line in KINDS.items():
        megabyte = "".join(map(line, range(25_000))).encode()[:1_000_000]
        with tempfile.NamedTemporaryFile() as log:
            log.writelines([megabyte] * megabytes)
            log.write(b"\nRuntimeError: CUDA error: uncorrectable ECC error encountered\n")
            log.flush()
            started = time.process_time()
            finding = explain_log(Path(log.name))
            seconds = time.process_time() - started
        assert finding and finding.cause == "gpu_hardware"
        print(f"{kind:14} {megabytes / seconds:6.0f} MB per second of processor time")


if __name__ == "__main__":
    main()
