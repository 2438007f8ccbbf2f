"""`server.py NAME VISITS` tells its name to that many visitors on loopback, and exits."""

import os
import socket
import sys

name, visits = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as server:
    with open("../marks/pids", "a") as pids, open(f"../marks/ports/{name}", "w") as port:  # noqa: PTH123
        print(name, os.getpid(), os.readlink("/proc/self/ns/pid"), file=pids)  # noqa: PTH115
        print(server.getsockname()[1], file=port)
    for _ in range(int(visits)):
        with server.accept()[0] as visitor:
            visitor.sendall(name.encode())
