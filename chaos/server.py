"""`server.py NAME VISITS` tells its name to that many visitors on loopback, and exits."""

import os
import socket
import sys

name, visits = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as server:
    with open("../pids", "a") as pids, open(f"../ports/{name}", "w") as port:  # noqa: PTH123
        print(name, os.getpid(), file=pids)
        print(server.getsockname()[1], file=port)
    for _ in range(int(visits)):
        with server.accept()[0] as visitor:
            visitor.sendall(name.encode())
