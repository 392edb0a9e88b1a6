"""Commands for getting a suite or a cluster ready."""
