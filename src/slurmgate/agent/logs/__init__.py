"""Reading a log and matching a user's pattern in it, alike on the nodes and in the driver."""
