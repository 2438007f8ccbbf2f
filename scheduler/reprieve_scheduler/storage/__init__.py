"""The store: a folder or a bucket, for data that is too large or too secret for Redis."""
