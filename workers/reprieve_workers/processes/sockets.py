"""The kernel's tables of sockets, as `ss` reads them.

Unlike /proc/net, they say when a connection last carried data, and where a Unix socket leads.
"""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from reprieve_policies.activity.evidence import Channel
from reprieve_workers.processes.namespaces import Namespaces

# The numbers and layouts are those of sock_diag(7).
_AF_NETLINK, _NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 16, 4, 20
_DUMP_REQUEST, _ERROR, _DONE = 0x301, 2, 3
_HEADER = struct.Struct("=IHHII")
_ESTABLISHED, _SYN_SENT, _FIN_WAIT_1, _FIN_WAIT_2, _LISTEN = 1, 2, 4, 5, 10
_STATES = sum(1 << state for state in (_ESTABLISHED, _SYN_SENT, _FIN_WAIT_1, _FIN_WAIT_2, _LISTEN))
_TCP_INFO, _TCP_RECORD_SIZE = 2, 72
_UNIX_NAME, _UNIX_PEER, _UNIX_BACKLOG, _UNIX_RECORD_SIZE = 0, 2, 3, 16


def read_sockets(inside: Namespaces | None = None) -> dict[int, Channel]:
    """By inode. A table that cannot be read is left out, and so are the two ends of a socket pair."""
    with (
        suppress(OSError),
        inside.diagnostics().dup()
        if inside
        else socket.socket(_AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel,
    ):
        kernel.settimeout(1)
        return dict(_tcp(kernel)) | dict(_unix(kernel))
    return {}


def _tcp(kernel: socket.socket) -> Iterator[tuple[int, Channel]]:
    records = [
        record
        for family in (socket.AF_INET, socket.AF_INET6)
        for record in _dump(
            kernel, struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _STATES)
        )
    ]
    listening_ports = {record[4:6] for record in records if record[1] == _LISTEN}
    inodes = {_ends(record): struct.unpack_from("=I", record, 68)[0] for record in records}
    for record in records:
        family, state, port = record[0], record[1], record[4:6]
        [inode] = struct.unpack_from("=I", record, 68)
        if state == _LISTEN:
            yield inode, Channel("listener", _address(family, record[8:24], port), is_tcp=True)
            continue
        ours, peer = _ends(record)
        if state == _SYN_SENT:
            yield inode, Channel("connecting", peer)
            continue
        info = _attributes(record, _TCP_RECORD_SIZE).get(_TCP_INFO)
        # The milliseconds since data was last sent, and since it was last received.
        idle = min(struct.unpack_from("=I4xI", info, 44)) / 1000 if info else None
        # The bytes that the peer has acknowledged, and those received.
        traffic = sum(struct.unpack_from("=QQ", info, 120)) if info and len(info) >= 136 else 0
        accepted, far_end = port in listening_ports, _file_name(inodes.get((peer, ours)))
        yield (
            inode,
            Channel("connection", peer, accepted=accepted, idle=idle, far_end=far_end, traffic=traffic),
        )


def _ends(record: bytes) -> tuple[str, str]:
    """A TCP socket's own address and its peer's."""
    return _address(record[0], record[8:24], record[4:6]), _address(record[0], record[24:40], record[6:8])


def _file_name(inode: int | None) -> str:
    return f"socket:[{inode}]" if inode else ""


def _unix(kernel: socket.socket) -> Iterator[tuple[int, Channel]]:
    names, peers = {}, {}
    shown = 1 << _UNIX_NAME | 1 << _UNIX_PEER | 1 << _UNIX_BACKLOG
    for record in _dump(kernel, struct.pack("=BxxxIII8x", socket.AF_UNIX, _STATES, 0, shown)):
        if record[1] == socket.SOCK_DGRAM:
            continue
        [inode], attributes = struct.unpack_from("=I", record, 4), _attributes(record, _UNIX_RECORD_SIZE)
        names[inode] = (
            attributes.get(_UNIX_NAME, b"").rstrip(b"\0").replace(b"\0", b"@").decode(errors="replace")
        )
        if record[2] == _LISTEN:
            yield inode, Channel("listener", names[inode])
            # A client has no peer until it is accepted, so only the listener knows where it leads.
            for (client,) in struct.iter_unpack("=I", attributes.get(_UNIX_BACKLOG, b"")):
                yield client, Channel("connection", names[inode])
        elif _UNIX_PEER in attributes:
            [peers[inode]] = struct.unpack("=I", attributes[_UNIX_PEER])
    for inode, peer in peers.items():
        if name := names.get(peer):
            yield inode, Channel("connection", name, far_end=_file_name(peer))


def _address(family: int, packed: bytes, port: bytes) -> str:
    host = socket.inet_ntop(family, packed[:4] if family == socket.AF_INET else packed)
    host = host.removeprefix("::ffff:") if "." in host else f"[{host}]"
    return f"{host}:{int.from_bytes(port)}"


def _dump(kernel: socket.socket, request: bytes) -> Iterator[bytes]:
    with suppress(OSError):
        kernel.send(
            _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0) + request
        )
        while reply := kernel.recv(65536):
            offset = 0
            while offset < len(reply):
                size, kind, *_ = _HEADER.unpack_from(reply, offset)
                if kind in (_ERROR, _DONE):
                    return
                yield reply[offset + _HEADER.size : offset + size]
                offset += _aligned(size)


def _attributes(record: bytes, offset: int) -> dict[int, bytes]:
    found = {}
    while offset < len(record):
        size, kind = struct.unpack_from("=HH", record, offset)
        found[kind] = record[offset + 4 : offset + size]
        offset += _aligned(size)
    return found


def _aligned(size: int) -> int:
    return (size + 3) & ~3
