"""What stands between Slurm and a user's own batch script or submit command."""
