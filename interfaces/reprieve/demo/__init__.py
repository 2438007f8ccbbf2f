"""`reprieve demo`."""
