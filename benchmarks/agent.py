"""Measures the agent: start-up, output throughput and memory, idle CPU, and reaction times.

python benchmarks/agent.py [--megabytes 500] [--idle-seconds 10]
"""

import argparse
import base64
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.agent import Try, pattern, with_cases

RANDOM = random.Random(0)
SECRETS = {f"TOKEN_{n}": "hf_" + base64.b64encode(RANDOM.randbytes(27)).decode() for n in range(3)}
WATCHED = {
    "secrets": SECRETS,
    "fail_on": [pattern("pickle data was truncated"), pattern(r"loss=(nan|inf)\b"), pattern("CUDA error.*")],
    "stall_s": 7200,
    "launching": {"lease_s": 1800},
}


def log_lines(size):
    line = "[rank%d] INFO step=%d loss=%.4f lr=3e-4 the quick brown fox: pickled data, CUDA graphs ok\n"
    return "".join(line % (n % 8, n, RANDOM.random()) for n in range(size // 80)).encode()[:size]


OUTPUTS = {
    "log lines": log_lines,
    "one endless line": lambda size: base64.b64encode(RANDOM.randbytes(size))[:size],
    "not UTF-8": RANDOM.randbytes,
}


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def finish(job):
    """Waits without polling. Returns the largest resident size, in MB, of the agent or any child."""
    _, status, usage = os.wait4(job.process.pid, 0)
    assert status == 0, job.text("result.json")
    return usage.ru_maxrss / 1024


def start_up(root):
    jobs = [Try(root / str(n), "true", stall_s=7200, launching={"lease_s": 1800}) for n in range(41)]
    agent = statistics.median(timed(lambda job=job: finish(job.start())) for job in jobs)
    bare = statistics.median(timed(lambda: subprocess.run([*jobs[0].argv[:3], "-c", ""])) for _ in jobs)
    print(f"a one-line job: {agent * 1000:.1f} ms, of which Python's own start is {bare * 1000:.1f} ms")


def cost(work):
    """Seconds, and the CPU seconds of all children, which a busy machine disturbs less."""
    before = sum(os.times()[2:4])
    return timed(work), sum(os.times()[2:4]) - before


def throughput(root, name, megabytes):
    (root / "block").write_bytes(OUTPUTS[name](10**7))
    script = f"for i in $(seq {megabytes // 10}); do cat {root}/block; done"
    plain_s, plain_cpu_s = cost(lambda: subprocess.run(["bash", "-c", f"{script} | cat >{root}/plain"]))
    (root / "plain").unlink()
    job, peak = Try(root / name, script, **WATCHED), []
    agent_s, agent_cpu_s = cost(lambda: peak.append(finish(job.start())))
    (job.folder / "run.log").unlink()
    print(
        f"{megabytes} MB, {name}: {agent_s:.2f} s, {agent_s / plain_s:.1f} times a pipe "
        f"({agent_cpu_s / plain_cpu_s:.1f} times its CPU), {peak[0]:.0f} MB"
    )


def own_cpu_s(agent):
    """Of the agent and its helpers, which have its command line."""
    children = Path(f"/proc/{agent}/task/{agent}/children").read_text().split()
    folders = [Path(f"/proc/{pid}") for pid in (agent, *children)]
    own = [
        each for each in folders if (each / "cmdline").read_bytes() == (folders[0] / "cmdline").read_bytes()
    ]
    return sum(int((each / "schedstat").read_text().split()[0]) for each in own) / 1e9


def idle(root, seconds):
    chatty = "$PYTHON -uc 'import time\nwhile True: print(time.time()); time.sleep(0.01)'"
    jobs = {
        "a silent workload": Try(root / "silent", "sleep 600", **WATCHED),
        "100 lines a second": Try(root / "chatty", chatty, **WATCHED),
        "a long case": with_cases(root / "cases", "hang", **WATCHED),
    }
    for name, job in jobs.items():
        job.start()
        time.sleep(1)
        before = own_cpu_s(job.process.pid)
        time.sleep(seconds)
        print(f"CPU beside {name}: {(own_cpu_s(job.process.pid) - before) / seconds:.2%} of a core")
        job.process.terminate()
        job.finish()


def reactions(root):
    signs = {"the workload's end": "exit", "fail_on": "echo loss=nan; sleep 60"}
    signs["a stop file"] = 'touch "$SLURMGATE_OUT/../stop"; sleep 60'
    for number, (name, sign) in enumerate(signs.items()):
        script = f"sleep 1.1; echo $EPOCHREALTIME >sign; {sign}"
        job = Try(root / f"reaction-{number}", script, **WATCHED).run()
        delay = (job.root / "signals/0.done").stat().st_mtime - float((job.cwd / "sign").read_text())
        print(f"from {name} to the result: {max(delay, 0) * 1000:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--idle-seconds", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        start_up(Path(folder))
        for name in OUTPUTS:
            throughput(Path(folder), name, arguments.megabytes)
        idle(Path(folder), arguments.idle_seconds)
        reactions(Path(folder))


if __name__ == "__main__":
    main()
