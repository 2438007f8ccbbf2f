"""What a client talks to. Each implements `client/backend.py`."""
