"""The bank as a Lance dataset: its rows, its versions and its shards."""
