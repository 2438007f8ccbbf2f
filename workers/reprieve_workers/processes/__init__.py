"""Starts processes so that none can outlive its limit or the process that asked for it."""
