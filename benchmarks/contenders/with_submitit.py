"""submitit, as an array. At its fastest it leaves out srun, and looks for results 20 times a second."""

import os
import subprocess
import sys
import time

import submitit

fastest = "fastest" in sys.argv
executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
if fastest:
    executor.update_parameters(slurm_use_srun=False)
commands = [["sh", os.environ["JOB_SCRIPT"], str(i + 1)] for i in range(int(os.environ["JOBS"]))]
for job in executor.map_array(subprocess.check_call, commands):
    while fastest and not job.done():
        time.sleep(0.05)
    job.result()
