"""The workspaces that runs own: making, saving, restoring and deleting them."""
