"""The three roles. Each finds its own address and the others' in the variables that slurmgate sets."""

import itertools
import os
import sys

import model
from wire import ask, serve


def urls(role):
    return os.environ[f"{role.upper()}_URLS"].split()


def prefill(request):
    token, cache = model.prefill(request["prompt"])
    yield {"token": token, "cache": cache}


def decode(request):
    yield from model.decode(request["token"], request["cache"], request["count"])


def router(request):
    turn = next(TURNS)
    prefiller, decoder = (workers[turn % len(workers)] for workers in (urls("prefill"), urls("decode")))
    (state,) = ask(prefiller, {"prompt": request["prompt"]})
    yield state["token"]
    yield from ask(decoder, {**state, "count": request["max_tokens"] - 1})


TURNS = itertools.count()
ROLES = {"prefill": prefill, "decode": decode, "router": router}

if __name__ == "__main__":
    role = sys.argv[1]
    url = urls(role)[int(os.environ["SLURMGATE_REPLICA"])]
    print(f"{role} at {url}, given the GPUs [{os.environ.get('CUDA_VISIBLE_DEVICES', '')}]", flush=True)
    serve(url, ROLES[role])
