"""What `weight` runs under each version. They use only what release 0.1 has."""
