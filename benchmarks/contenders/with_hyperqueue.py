"""A server, one worker with every core, and one job of all the tasks. Each keeps its stdout and stderr.

Its Python client asks for the job's state once a second. At its fastest, it is made to ask every 20 ms.
"""

import os
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


class Unfinished(Exception):
    """Takes the place of the client's sleep."""


def has_ended(client, job):
    def interrupt(jobs):
        if not jobs[job.id]["completed"]:
            raise Unfinished

    try:
        client.connection.wait_for_jobs([job.id], interrupt)
    except Exception as error:
        if "Unfinished" not in repr(error):
            raise
        return False
    return True


with LocalCluster(worker_config=WorkerConfig(cores=len(os.sched_getaffinity(0)))) as cluster:
    Path("out").mkdir()
    client, job = cluster.client(), Job(default_workdir="out")
    for number in range(1, int(os.environ["JOBS"]) + 1):
        job.program(["sh", os.environ["JOB_SCRIPT"], str(number)])
    submitted = client.submit(job)
    while "fastest" in sys.argv and not has_ended(client, submitted):
        time.sleep(0.02)
    client.wait_for_jobs([submitted])
