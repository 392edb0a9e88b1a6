"""A run's folder on a pool, and the files that are staged there."""
