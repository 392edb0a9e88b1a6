"""Runs inside the allocation: starts, masks, watches and stops the workload, and writes its result.

This package is copied to the cluster under another name, so its imports are relative. It needs
Python 3.9 and the standard library alone, and it starts once per shard: import lazily.
"""
