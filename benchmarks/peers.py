"""slurmgate beside its peers and bare Slurm, on a lab that this script starts. Prints a Markdown table.

Usage: python benchmarks/peers.py [--only slurmgate,bare] [--repeats 3] [--cap 100] [--venv DIR]

Every contender runs the same one-line jobs, and a run counts only if each job ran exactly once. Times run
from the command's start to its exit. A second run, of one job that sleeps, gives the time from a job's last
line to the command's exit. The peers' settings are in contenders/ and below.
"""

import argparse
import random
import statistics
from collections import defaultdict
from pathlib import Path

from stand import Sweep, add_arguments, markdown, median, open_stand, say

FILES = Path(__file__).resolve().with_name("contenders")
PACKAGES = {
    "bare": [],
    "slurmgate": [],
    "submitit": ["submitit"],
    "reframe": ["reframe-hpc"],
    "psij": ["psij-python"],
    "snakemake": ["snakemake", "snakemake-executor-plugin-slurm"],
}


def commands(name, sweep):
    """By the title of their row."""
    reframe = ["reframe", "-C", FILES / "reframe_settings.py", "-c", FILES / "reframe_checks.py", "--run"]
    snakemake = ["snakemake", "-s", FILES / "Snakefile", "--executor=slurm", f"--jobs={sweep.jobs}"]
    # Not --slurm-array-jobs: with plugin 2.8.0, every task of the array ran the same job.
    eager = ["--seconds-between-status-checks=1", "--slurm-init-seconds-before-status-checks=1"]
    wrap = f"--wrap=sh {sweep.script} $SLURM_ARRAY_TASK_ID"
    return {
        "bare": {
            "bare array": ["sh", FILES / "bare_array.sh"],
            "sbatch --wait": ["sbatch", "--wait", f"--array=1-{sweep.jobs}", wrap],
        },
        "slurmgate": {"slurmgate, default": ["slurmgate", "run", "suite/slurmgate.yaml", "--pool=slurm"]},
        "submitit": _both("submitit", ["python", FILES / "with_submitit.py"], ["fastest"]),
        "reframe": {"ReFrame, default": reframe, "ReFrame, fastest": ["env", "FASTEST=1", *reframe]},
        "psij": _both("PSI/J", ["python", FILES / "with_psij.py"], ["fastest"]),
        "snakemake": _both("Snakemake", snakemake, [*eager, "--scheduler=greedy"]),
    }[name]


def _both(title, default, faster):
    return {f"{title}, default": default, f"{title}, fastest": [*default, *faster]}


def measure(stand, names, jobs, sleeps, repeat_under_s):
    """One round for each of `sleeps`, so that a change in the machine's load meets every contender."""
    outcomes = defaultdict(list)
    rows = [(name, title) for name in names for title in commands(name, Sweep(stand, jobs))]
    for sleep_s in sleeps:
        for name, title in rows:
            if any(one.problem or one.seconds > repeat_under_s for one in outcomes[title]):
                continue
            sweep = Sweep(stand, jobs, sleep_s)
            outcomes[title].append(outcome := sweep.run(commands(name, sweep)[title]))
            took = outcome.problem or f"{outcome.seconds:.2f} s"
            say(f"{title}, {jobs} job(s): {took} {dict(outcome.calls)}")
    return outcomes


def calls(outcomes):
    own = statistics.median_high(one.calls.total() for one in outcomes)
    in_jobs = statistics.median_high(one.calls_in_jobs for one in outcomes)
    unfinished = "at least " if any(one.problem for one in outcomes) else ""
    return f"{unfinished}{own:,}" + (f", and {in_jobs:,} inside jobs" if in_jobs else "")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=list(PACKAGES),
        metavar="A,B",
        help=f"some of {', '.join(PACKAGES)}",
    )
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--sleep", type=float, default=3, help="the single job's length; up to 1 s is added")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--repeat-under", type=float, default=8, help="seconds; a longer run is not repeated")
    add_arguments(parser, cap_s=100)
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(PACKAGES):
        parser.error(f"no such contender: {', '.join(sorted(unknown))}")
    return arguments


def main():
    arguments = parse_arguments()
    names, repeats, under = arguments.only, arguments.repeats, arguments.repeat_under
    packages = [package for name in names for package in PACKAGES[name]]
    # Lengths that differ, or a job would always end at the same point between two polls.
    sleeps = [arguments.sleep + random.Random(seed).random() for seed in range(repeats)]
    with open_stand(arguments, packages) as stand:
        many = measure(stand, names, arguments.jobs, [0] * repeats, under)
        one = measure(stand, names, 1, sleeps, under + arguments.sleep)
        versions = stand.versions(packages)
    header = ["", f"{arguments.jobs} one-line jobs, s", "Slurm calls", "job's end to exit, s", "runs"]
    rows = [
        [
            title,
            median(many[title], lambda outcome: outcome.seconds, 1),
            calls(many[title]),
            median(one[title], lambda outcome: outcome.after_last_job_s, 2),
            f"{len(many[title])} and {len(one[title])}",
        ]
        for title in many
    ]
    length = f"The single job ran {arguments.sleep:g} to {arguments.sleep + 1:g} s"
    print(f"{markdown(header, rows)}\n\nMedians and ranges. {length}. {versions}.")


if __name__ == "__main__":
    main()
