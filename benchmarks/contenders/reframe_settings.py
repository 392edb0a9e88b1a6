"""ReFrame's site. At its fastest it leaves out srun, submits all jobs at once and keeps polling fast."""

import os

partition = {"name": "main", "scheduler": "slurm", "launcher": "srun", "environs": ["builtin"]}
site_configuration = {"systems": [{"name": "lab", "hostnames": [".*"], "partitions": [partition]}]}
if "FASTEST" in os.environ:
    partition |= {"launcher": "local", "max_jobs": int(os.environ["JOBS"])}
    site_configuration["general"] = [{"poll_rate_min": 10}]
