"""The tools that read and change files and notebooks."""
