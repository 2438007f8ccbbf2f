"""What `weight` runs under each version. They use only what the last release has."""
