"""Moves each shard through its stages, whatever is killed on the way."""
