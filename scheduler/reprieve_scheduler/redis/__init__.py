"""The connection to Redis, and pub/sub. It knows nothing of calls."""
