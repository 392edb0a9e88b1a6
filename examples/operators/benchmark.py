"""Times each case of $SLURMGATE_CASES on CUDA, ROCm or the CPU, and answers it in $SLURMGATE_RESULTS."""

import argparse
import json
import os
from collections.abc import Callable

from libraries import BACKENDS, lack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default="fused")
    parser.add_argument("--device", choices=("auto", "gpu", "cpu"), default="auto")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each case")
    parser.add_argument("--cpu-gb", type=float, default=1, help="without a GPU, the memory of one rank")
    parser.add_argument("--cpu-gflop", type=float, default=5, help="without a GPU, the most work in a call")
    options = parser.parse_args()

    if reason := lack(options.backend, options.device):
        answer_all(lambda case: {"status": "unsupported", "message": reason})
        return
    import measuring

    setup = measuring.start(options)
    answer_all(lambda case: measuring.answer(case, setup, options.seconds))
    measuring.stop()


def answer_all(answer: Callable[[dict], dict]) -> None:
    with open(os.environ["SLURMGATE_CASES"], encoding="utf-8") as cases:
        for entry in map(json.loads, cases):
            result = {"id": entry["id"], **answer(entry["case"])}
            if os.environ.get("RANK", "0") == "0":
                # One at a time, so that a crash costs only the case in hand.
                with open(os.environ["SLURMGATE_RESULTS"], "a", encoding="utf-8") as results:
                    results.write(json.dumps(result) + "\n")
                print(entry["id"], result["status"], result.get("metrics") or result["message"], flush=True)


if __name__ == "__main__":
    main()
