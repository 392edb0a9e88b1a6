"""Which values are secret, how they reach a job, and how they are masked. Serves the driver too."""
