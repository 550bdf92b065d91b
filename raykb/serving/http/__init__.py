"""The HTTP application. It reaches the shards and encoders through a `Fleet`, never by Ray."""
