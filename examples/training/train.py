"""Data-parallel logistic regression. The ranks split each batch; rank 0 logs to TensorBoard."""

import argparse
import math
import random
import time
from operator import mul
from pathlib import Path

from events import EventFile
from group import Group

FEATURES, BATCH, STEPS, LOG_EVERY = 16, 128, 60, 10
TRUTH = [math.sin(index + 1) for index in range(FEATURES)]


def predict(weights, features):
    return 0.5 + 0.5 * math.tanh(sum(map(mul, weights, features)) / 2)


def sample(count, seed):
    source = random.Random(seed)
    rows = [[source.uniform(-2, 2) for _ in range(FEATURES)] for _ in range(count)]
    return [(features, source.random() < predict(TRUTH, features)) for features in rows]


def loss(weights, examples):
    chances = (abs((not label) - predict(weights, features)) for features, label in examples)
    return sum(-math.log(max(chance, 1e-12)) for chance in chances) / len(examples)


def gradient(weights, examples):
    errors = [(predict(weights, features) - label, features) for features, label in examples]
    return [sum(error * row[index] for error, row in errors) / len(errors) for index in range(FEATURES)]


def train(group, learning_rate, seed):
    """Yields each step's number, its weights and the seconds that it took."""
    weights = [0.0] * FEATURES
    for step in range(1, STEPS + 1):
        start = time.perf_counter()
        share = sample(BATCH // group.size, f"{seed} {step} {group.rank}")
        slope = group.mean(gradient(weights, share))
        weights = [weight - learning_rate * slope[index] for index, weight in enumerate(weights)]
        yield step, weights, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logdir", type=Path, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()

    group = Group()
    print(f"rank {group.rank} of {group.size} has joined", flush=True)
    events = EventFile(arguments.logdir) if group.rank == 0 else None
    held_out = sample(512, "held out")
    for step, weights, seconds in train(group, arguments.learning_rate, arguments.seed):
        if events and step % LOG_EVERY == 0:
            value = loss(weights, held_out)
            print(f"step {step}: loss {value:.4f}", flush=True)
            events.add_scalar("loss", value, step)
            events.add_scalar("step_time", seconds, step)


if __name__ == "__main__":
    main()
