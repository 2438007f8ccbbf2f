"""Decides what a sandboxed process may reach. `processes/confinement.py` has the kernel enforce it."""
