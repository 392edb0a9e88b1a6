"""Many cases served by one process, and the count of their answers."""
