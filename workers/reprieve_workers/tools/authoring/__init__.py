"""@tool, its parameters and its context."""
