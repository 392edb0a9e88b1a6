"""PSI/J. At its fastest it asks the queue four times a second, and not every 30 s."""

import os
import sys

from psij import Job, JobExecutor, JobSpec, JobState
from psij.executors.batch.slurm import SlurmExecutorConfig

settings = {"queue_polling_interval": 0.25, "initial_queue_polling_delay": 0} if "fastest" in sys.argv else {}
executor = JobExecutor.get_instance("slurm", config=SlurmExecutorConfig(**settings))
jobs = [
    Job(JobSpec(executable="/bin/sh", arguments=[os.environ["JOB_SCRIPT"], str(i + 1)]))
    for i in range(int(os.environ["JOBS"]))
]
for job in jobs:
    executor.submit(job)
sys.exit(any(job.wait().state != JobState.COMPLETED for job in jobs))
