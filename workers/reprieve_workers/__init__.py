"""The Celery worker, its supervised processes, and the built-in tools."""
