"""Flower, extended through its Tornado application."""
