"""`slurm` and `local`: submit many, poll many, cancel many."""
