"""Runs Python tools, built-in and users' own, in runner processes."""
