"""The Celery side of a worker."""
