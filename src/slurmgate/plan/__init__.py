"""From a suite to shards: points, chunks, ids, the manifest, and each shard's configuration."""
