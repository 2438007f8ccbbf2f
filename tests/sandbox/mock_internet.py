"""A host and an internet for it, in namespaces that have no route out. Tests run this as their first process.

It reads one JSON request a line, and answers each. Every mock replies with the address that was called.
"""

import codecs
import json
import os
import pwd
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox import network, openings

# The kernel takes whole subnets for its own here, though no interface has their addresses.
LAYOUT = """
ip link set lo up
ip address add 11.0.0.9/32 dev lo
ip address add 2600::9/128 dev lo
for subnet in 11.0.0.0/8 10.0.0.0/8 169.254.0.0/16 2600::/16 fd12::/16 64:ff9b::/96; do
  ip route add local $subnet dev lo
done
mount -t tmpfs tmpfs /dev/net
mknod -m 666 /dev/net/tun c 10 200
for file in resolv.conf hosts; do mount --bind "$0/$file" /etc/$file; done
"""
NAMES = {"index.test": "10.0.0.5", "db.test": "10.0.0.6", "npm.test": "10.0.0.7", "site.test": "11.0.0.1"}
PORTS = (80, 3000, 3128, 5432, 8080)


class Mock(socketserver.ThreadingTCPServer):
    address_family, daemon_threads = socket.AF_INET6, True

    def finish_request(self, request, _):
        with suppress(OSError):
            request.recv(1000)
            called = request.getsockname()[0].removeprefix("::ffff:")
            request.sendall(f"HTTP/1.0 200 OK\r\n\r\n{called}".encode())


class Resolver(socketserver.UDPServer):
    def finish_request(self, request, sender):
        query, name, at = request[0], [], 12
        while size := query[at]:
            name.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        address = NAMES.get(".".join(name))
        has_answer = bool(address and query[at + 2] == 1)
        reply = query[:2] + struct.pack("!5H", 0x8180 if address else 0x8183, 1, has_answer, 0, 0)
        reply += query[12 : at + 5]
        if has_answer:
            reply += struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        self.socket.sendto(reply, sender)


class Host:
    def __init__(self, folder):
        self.folder, self.boxes = folder, []

    def configure(self, resolver="127.0.0.53", environment=(), **settings):
        (self.folder / "resolv.conf").write_text(f"nameserver {resolver}\n")
        environment = {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            **dict(environment),
        }
        self.network = network.Network(SandboxSettings(**settings), environment, in_namespaces=True)

    def open(self, is_left=False):
        """Returns the number of a new sandbox, which runs each line that it is sent.

        One that `is_left` was attached by a worker that has gone.
        """
        (info, told), (ended, held) = os.pipe(), os.pipe()
        command = ["bwrap", "--unshare-user", "--unshare-net", "--unshare-pid", "--cap-drop", "ALL"]
        command += ["--ro-bind", "/", "/", "--dev", "/dev", "--info-fd", str(told), "bash"]
        box = subprocess.Popen(command, stdin=-1, stdout=-1, pass_fds=[told], text=True, cwd="/")
        os.close(told)
        self.boxes.append((box, held))
        self.run(len(self.boxes) - 1, ":")
        with os.fdopen(info) as file:
            first = json.load(file)["child-pid"]
        if not is_left:
            self.network.attach(first, ended)
        else:
            if not (maker := os.fork()):
                self.network.attach(first, ended, is_trial=True)
                os._exit(0)
            os.waitpid(maker, 0)
            self.network.follow(first, ended)
        os.close(ended)
        return len(self.boxes) - 1

    def run(self, box, command):
        shell = self.boxes[box][0]
        print(f"{{ {command}\n}} 2>&1 </dev/null; echo; echo END", file=shell.stdin, flush=True)
        return "".join(iter(shell.stdout.readline, "END\n")).strip()

    def start_worker(self, user):
        """A whole worker, whose settings do not name a network. It takes a host that has stayed root."""
        from tests.sandbox.conftest import Site

        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.53\n")
        top = Path(tempfile.mkdtemp(dir=self.folder))
        top.chmod(0o755)
        self.site = site = Site(top, pwd.getpwuid(user) if user else None, "namespaces")
        site.write(site.home, {".pip/pip.conf": "[global]\nindex-url = http://index.test:8080/\n"})
        del site.cluster.settings["sandbox"]["network"]
        site.worker, site.client, self.runs = site.start_worker(), site.cluster.client(), {}

    def call(self, run, command):
        if run not in self.runs:
            self.runs[run] = self.site.client.start_run(self.site.workspace())
        return self.runs[run].call("shell", {"command": command}, soft=120).output.strip()

    def close_run(self, run):
        self.runs.pop(run).close()

    def kill_worker(self):
        with self.site.cluster:
            self.site.worker.stop(signal.SIGKILL)

    def run_outside(self, command):
        return subprocess.getoutput(command)

    def move(self, name, address):
        NAMES[name] = address

    def helpers(self):
        """Here /proc has only our own processes. We are the first, and do not reap those that we adopt."""
        found = [each.info for each in psutil.process_iter(["pid", "name", "status"])]
        return [each["pid"] for each in found if each["name"] == "slirp4netns" and each["status"] != "zombie"]

    def kill_helpers(self):
        for pid in self.helpers():
            os.kill(pid, 9)

    def close(self):
        while self.boxes:
            box, held = self.boxes.pop()
            os.close(held)
            box.communicate()


def main(folder, user):
    assert os.getpid() == 1 and not subprocess.check_output(["ip", "route"])
    (folder / "resolv.conf").touch()
    (folder / "hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    for name in ("npm", "python3", "go"):
        (folder / name).write_text(f"#!/bin/sh\necho http://{name}.test:8080/\n")
        (folder / name).chmod(0o755)
    subprocess.run(["sh", "-ec", LAYOUT, folder], check=True)
    Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")
    servers = [Mock(("::", port), None) for port in PORTS]
    servers += [Resolver((address, 53), None) for address in ("127.0.0.53", "127.0.0.1", "10.0.0.53")]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    network.FRESH_FOR = openings.FRESH_FOR = 0.5
    for codec in ("idna", "utf-8-sig"):  # The other user may be unable to read this Python's library.
        codecs.lookup(codec)
    if user:
        os.chown(folder / "resolv.conf", user, user)
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    os.environ["HOME"] = str(folder)
    host = Host(folder)
    for line in sys.stdin:
        method, arguments, options = json.loads(line)
        try:
            reply = "returned", getattr(host, method)(*arguments, **options)
        except (OSError, SettingsError) as error:
            reply = "failed", str(error)
        except pytest.skip.Exception as skipped:
            reply = "skipped", skipped.msg
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
