"""Turns a model's tool call into its reply, for the adapters and the MCP server alike."""
