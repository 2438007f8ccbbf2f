"""The clients, async and blocking."""
