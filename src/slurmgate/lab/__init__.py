"""A real Slurm cluster on loopback, run by whoever starts it."""
