"""`load` times the router and prints vLLM's JSON result. `verify` compares it with an undivided model."""

import argparse
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import model
from wire import ask

INPUT_TOKENS, OUTPUT_TOKENS = 32, 16


def make_prompts(count):
    return [random.Random(seed).choices(range(model.VOCABULARY), k=INPUT_TOKENS) for seed in range(count)]


def generate(url, prompt):
    return ask(url, {"prompt": prompt, "max_tokens": OUTPUT_TOKENS})


def arrivals(url, prompt):
    """Milliseconds from the request to each token, or None if the reply broke off."""
    start = time.perf_counter()
    try:
        times = [1000 * (time.perf_counter() - start) for _ in generate(url, prompt)]
    except OSError:
        return None
    return times if len(times) == OUTPUT_TOKENS else None


def load(url, prompts, concurrency):
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as users:
        replies = list(filter(None, users.map(partial(arrivals, url), prompts)))
    duration, completed = time.perf_counter() - start, len(replies)
    result = {
        "max_concurrency": concurrency,
        "duration": duration,
        "completed": completed,
        "failed": len(prompts) - completed,
        "total_input_tokens": completed * INPUT_TOKENS,
        "total_output_tokens": completed * OUTPUT_TOKENS,
        "request_throughput": completed / duration,
        "output_throughput": completed * OUTPUT_TOKENS / duration,
        "total_token_throughput": completed * (INPUT_TOKENS + OUTPUT_TOKENS) / duration,
    }
    latencies = {
        "ttft": [times[0] for times in replies],
        "tpot": [(times[-1] - times[0]) / (OUTPUT_TOKENS - 1) for times in replies],
        "e2el": [times[-1] for times in replies],
    }
    for name, values in latencies.items() if replies else ():
        result[f"mean_{name}_ms"] = statistics.mean(values)
        result[f"median_{name}_ms"] = statistics.median(values)
    return result


def is_right(url, prompt):
    first, cache = model.prefill(prompt)
    return list(generate(url, prompt)) == [first, *model.decode(first, cache, OUTPUT_TOKENS - 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["load", "verify"])
    parser.add_argument("url")
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()

    prompts = make_prompts(arguments.requests)
    if arguments.mode == "verify":
        right = sum(is_right(arguments.url, prompt) for prompt in prompts)
        print(json.dumps({"exact_match": right / len(prompts)}))
    else:
        for concurrency in arguments.concurrency:
            print(json.dumps(load(arguments.url, prompts, concurrency)), flush=True)


if __name__ == "__main__":
    main()
