"""The backend of a client that has Redis's address."""
