"""A language server that follows `.notes/script.json`, which it reads again for each message.

The script maps a method to what is then sent. A string is sent as it is, a number is a pause, and in
anything else "@ID" and "@URI" stand for the message's own. Replies to its requests go to `heard`.
"""

import json
import sys
import time
from pathlib import Path

while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    if "method" not in message:
        with Path(".notes/heard").open("a") as heard:
            print(json.dumps(message), file=heard)
        continue
    uri = message["params"].get("textDocument", {}).get("uri", "")
    for step in json.loads(Path(".notes/script.json").read_text()).get(message["method"], []):
        if isinstance(step, float):
            time.sleep(step)
            continue
        if not isinstance(step, str):
            body = json.dumps({"jsonrpc": "2.0"} | step).replace('"@ID"', json.dumps(message.get("id")))
            body = body.replace("@URI", uri)
            step = f"{Path('.notes/header').read_text()}{len(body)}\r\n\r\n{body}"
        print(step, end="", flush=True)
