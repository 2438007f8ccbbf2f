"""Whether a call is working, what it waits on if not, and when that promotes it."""
