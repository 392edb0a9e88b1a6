"""From what a job left behind to numbers, and from numbers to checks."""
