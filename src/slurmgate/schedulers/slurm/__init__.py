"""Slurm through its command line, as of 22.05. Building commands and reading replies are pure."""
