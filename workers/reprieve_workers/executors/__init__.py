"""One executor for each family of tools."""
