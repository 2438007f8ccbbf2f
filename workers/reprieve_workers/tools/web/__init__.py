"""web_fetch."""
