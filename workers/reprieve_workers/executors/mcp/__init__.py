"""Runs the tools of the MCP servers named in the settings."""
