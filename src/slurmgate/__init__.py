"""Run benchmark and test sweeps on Slurm from CI, with a verdict you can trust."""
