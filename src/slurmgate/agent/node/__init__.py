"""What the job ran on, and the power that its GPUs drew."""
