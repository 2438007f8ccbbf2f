"""The Celery side of a worker, and Flower."""
