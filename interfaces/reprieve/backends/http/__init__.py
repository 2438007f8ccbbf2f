"""The backend of a client that has only the URL of `reprieve serve`, and a token."""
