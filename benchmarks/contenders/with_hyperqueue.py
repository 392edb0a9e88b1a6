"""A server, one worker with every core, and one job of all the tasks. Each keeps its stdout and stderr.

Its Python client asks for the job's state once a second. At its fastest, it first asks when all have started.
"""

import os
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

numbers = [str(index + 1) for index in range(int(os.environ["JOBS"]))]
with LocalCluster(worker_config=WorkerConfig(cores=len(os.sched_getaffinity(0)))) as cluster:
    Path("out").mkdir()
    client, job = cluster.client(), Job(default_workdir="out")
    for number in numbers:
        job.program(["sh", os.environ["JOB_SCRIPT"], number])
    submitted = client.submit(job)
    if "fastest" in sys.argv:
        size = sum(len(number) + 1 for number in numbers)
        while os.path.getsize("started") < size:
            time.sleep(0.01)
        time.sleep(0.02)  # for the last to end
    client.wait_for_jobs([submitted])
