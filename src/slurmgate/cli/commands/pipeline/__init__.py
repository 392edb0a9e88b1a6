"""The steps of a CI pipeline, and writing one."""
