"""Reads the stacks of running Python programs, without stopping them."""
