"""A folder's contents: archives, snapshots and patches. Everything here blocks."""
