"""Checks a call, gives it limits, submits it and waits for it."""
