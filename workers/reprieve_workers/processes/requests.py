"""How a request travels from the owner to the guardian, and on to a keeper: JSON, with open descriptors."""

import socket
from collections.abc import Sequence

_MOST_DESCRIPTORS = 8


def send_request(channel: socket.socket, body: bytes, descriptors: Sequence[int]) -> None:
    whole = len(body).to_bytes(4) + body
    if rest := whole[socket.send_fds(channel, [whole], descriptors) :]:
        channel.sendall(rest)


def receive_request(channel: socket.socket) -> tuple[bytes, list[int]]:
    """Raises OSError once the other end has closed."""
    header, descriptors, _, _ = socket.recv_fds(channel, 4, _MOST_DESCRIPTORS)
    size, body = int.from_bytes(header), b""
    while len(body) < size and (more := channel.recv(size - len(body))):
        body += more
    if not body or len(body) < size:
        raise ConnectionError
    return body, descriptors
