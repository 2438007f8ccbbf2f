"""What agents saw and what was done to them, in one file that outlives any of its writers."""

import json
import os
import threading
import time


class Journal:
    def __init__(self, folder):
        self._path = folder / "journal"
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._counting, self._counted_to, self._asked = threading.Lock(), 0, 0

    def note(self, event, **facts):
        # One appending write, so that lines from several processes stay whole.
        os.write(self._file, json.dumps({"event": event, "at": time.time(), **facts}).encode() + b"\n")

    def entries(self):
        return [json.loads(line) for line in self._path.read_bytes().split(b"\n")[:-1]]

    def calls_asked(self):
        """Polled often, so it reads only what is new."""
        with self._counting, self._path.open("rb") as file:
            file.seek(self._counted_to)
            whole_lines = file.read().rpartition(b"\n")[0]
            self._counted_to += len(whole_lines)
            self._asked += whole_lines.count(b'{"event": "asked"')
            return self._asked

    def close(self):
        os.close(self._file)
