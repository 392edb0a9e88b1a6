"""A language model small enough for plain Python: one attention head, with seeded random weights."""

import math
import random
from operator import mul

VOCABULARY, WIDTH = 64, 16

_random = random.Random(0)
EMBEDDING, QUERY, KEY, VALUE, OUTPUT = (
    [[_random.uniform(-1, 1) for _ in range(WIDTH)] for _ in range(rows)]
    for rows in (VOCABULARY, WIDTH, WIDTH, WIDTH, VOCABULARY)
)


def times(matrix, vector):
    return [sum(map(mul, row, vector)) for row in matrix]


def forward(token, cache):
    """Adds the token's key and value to the cache, and returns the likeliest next token."""
    position = len(cache["keys"])
    hidden = [x + math.sin(position / (1 + index)) for index, x in enumerate(EMBEDDING[token])]
    cache["keys"].append(times(KEY, hidden))
    cache["values"].append(times(VALUE, hidden))
    scores = times(cache["keys"], times(QUERY, hidden))
    top = max(scores)
    attention = [math.exp((score - top) / math.sqrt(WIDTH)) for score in scores]
    mixed = times(([value[index] for value in cache["values"]] for index in range(WIDTH)), attention)
    logits = times(OUTPUT, mixed)
    return logits.index(max(logits))


def prefill(prompt):
    """The first new token, and the cache that decoding goes on from."""
    cache = {"keys": [], "values": []}
    return [forward(token, cache) for token in prompt][-1], cache


def decode(token, cache, count):
    for _ in range(count):
        token = forward(token, cache)
        yield token
