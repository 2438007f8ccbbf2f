"""The HTTP API: each route is a thin call of a backend."""
