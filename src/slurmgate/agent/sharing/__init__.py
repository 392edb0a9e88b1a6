"""`share`: the tries of several shards, in turn, against one start of `setup` and the services."""
