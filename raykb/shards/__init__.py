"""One shard of a bank, and a client that shows all of them as one."""
