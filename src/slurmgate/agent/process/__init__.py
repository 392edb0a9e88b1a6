"""Child processes: the one loop that starts them, moves their output, and ends them."""
