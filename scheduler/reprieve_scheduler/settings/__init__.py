"""The settings, where they come from, and where Redis is."""
