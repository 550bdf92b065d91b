"""The nearest samples within one shard, and the merge of all shards."""
