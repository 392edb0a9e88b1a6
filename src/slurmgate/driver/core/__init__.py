"""The driver's decisions: events in, actions out. Nothing here has a clock, a file or a thread."""
