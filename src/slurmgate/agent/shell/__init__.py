"""`slurmgate shell` and `--hold`: letting a person into a try, and keeping a failed one for them."""
