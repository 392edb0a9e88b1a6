"""How a shard starts."""
