"""Runs the real agent in a job of the test's cluster."""

import shlex

from support.agent import eventually

ON_SLURM = {"launching": {"scheduler": "slurm"}, "nodes": 2}


def submit_try(cluster, job, *flags):
    script = job.folder / "job.sh"
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in job.env.items())
    script.write_text(f"#!/bin/bash\n{exports}exec {shlex.join(job.argv)}\n")
    output = f"--output={job.folder}/slurm.log"
    job.id = cluster.run("sbatch", "--parsable", "-N2", "-c2", output, *flags, str(script)).strip()
    return job


def finished(job):
    eventually((job.root / "signals" / "0.done").exists)
    return job
