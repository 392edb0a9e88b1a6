"""Measures how fast and how well one of Python's compressors packs a training log."""

import argparse
import importlib
import random
import sys
import time

REPEATS = 3
LEVEL_KEYWORD = {"zlib": "level", "bz2": "compresslevel", "lzma": "preset"}


def training_log(steps: int = 10_000) -> bytes:
    """The same made-up text on every run, so that ratios can be compared."""
    noise = random.Random(0)
    lines = (
        f"step {step} | loss {10 / step**0.3 + noise.random() / 10:.4f} | tok/s {noise.gauss(9000, 50):.0f}\n"
        for step in range(1, steps + 1)
    )
    return "".join(lines).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codec", choices=LEVEL_KEYWORD, required=True)
    parser.add_argument("--level", type=int, choices=range(1, 10), required=True)
    arguments = parser.parse_args()
    codec = importlib.import_module(arguments.codec)
    level = {LEVEL_KEYWORD[arguments.codec]: arguments.level}

    data = training_log()
    for _ in range(REPEATS):
        start = time.perf_counter()
        packed = codec.compress(data, **level)
        print(f"speed: {len(data) / 1e6 / (time.perf_counter() - start):.3f} MB/s")
    if codec.decompress(packed) != data:
        sys.exit("the data did not survive the round trip")
    print(f"ratio: {len(data) / len(packed):.2f}")


if __name__ == "__main__":
    main()
