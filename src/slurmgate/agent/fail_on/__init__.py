"""Ends a job when a log or a file shows one of its `fail_on` patterns."""
