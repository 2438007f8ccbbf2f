"""Serves the tools over the Model Context Protocol. Needs the `mcp` extra."""
