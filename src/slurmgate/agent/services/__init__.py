"""The servers that run beside a job's steps."""
