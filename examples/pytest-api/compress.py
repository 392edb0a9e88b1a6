"""A stand-in for your benchmark: compresses some text, and reports two metrics."""

import json
import os
import sys
import time
import zlib

text = "".join(f"step {step} loss {1 / step:.6f}\n" for step in range(1, 100_000)).encode()
start = time.perf_counter()
packed = zlib.compress(text, int(sys.argv[1]))
seconds = time.perf_counter() - start

with open(os.environ["SLURMGATE_RESULTS"], "a") as results:
    metrics = {"ratio": len(text) / len(packed), "mb_per_s": len(text) / seconds / 1e6}
    print(json.dumps({"metrics": metrics}), file=results)
