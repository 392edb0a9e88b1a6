"""`slurmgate doctor`: whether a pool is fit to run jobs, and how to mend what is not."""
