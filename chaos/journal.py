"""What agents saw and what was done to them, in one file that outlives any of its writers."""

import json
import os
import time


class Journal:
    def __init__(self, folder):
        self._path = folder / "journal"
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, event, **facts):
        # One appending write, so that lines from several processes stay whole.
        os.write(self._file, json.dumps({"event": event, "at": time.time(), **facts}).encode() + b"\n")

    def entries(self):
        return [json.loads(line) for line in self._path.read_bytes().split(b"\n")[:-1]]

    def count(self, event):
        return self._path.read_bytes().count(f'{{"event": "{event}"'.encode())

    def close(self):
        os.close(self._file)
