"""Turns what jobs and Slurm say into events."""
