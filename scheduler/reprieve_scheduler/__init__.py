"""Settings, the dispatcher, and the ledger in Redis."""
