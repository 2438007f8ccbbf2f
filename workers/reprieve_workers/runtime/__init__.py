"""The event loop that claims calls, supervises them and keeps the worker's lease."""
