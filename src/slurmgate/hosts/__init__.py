"""Where Slurm's commands run and the work folder is: this machine, or a login host over SSH."""
