"""A loopback proxy in front of one Redis, which can lose what the server sends."""

import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from stream_nb.local.process import HOST, free_port

COMMIT = b":spellings"  # among scripts, only the one that changes counts names this key
BEFORE_OUTCOME = re.compile(rb"(\+\w+\r\n)*(\*3\r\n:\d+\r\n:\d+\r\n)?")  # in a MULTI, the replies to its other commands
LANDED = b":1"


@dataclass
class _Link:
    client: socket.socket
    server: socket.socket
    to_replica: bool = False
    committing: bool = False


class Proxy:
    def __init__(self, server_port: int) -> None:
        self.port, self._server_port = free_port(), server_port
        self.replies_to_lose = 0
        self.starving_replica = False
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection((HOST, self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            requests = threading.Thread(target=self._pass_requests, args=[link], daemon=True)
            requests.start()
            self._pass_replies(link)
            requests.join()

    def _pass_requests(self, link: _Link) -> None:
        with suppress(OSError):
            while data := link.client.recv(1 << 16):
                link.to_replica |= b"PSYNC" in data
                link.committing |= b"EVAL" in data and COMMIT in data
                link.server.sendall(data)
        _hang_up(link.server)

    def _pass_replies(self, link: _Link) -> None:
        with suppress(OSError):
            while data := link.server.recv(1 << 16):
                outcome = BEFORE_OUTCOME.sub(b"", data, count=1) if link.committing else b""
                written, link.committing = outcome.startswith(LANDED), link.committing and not outcome
                if written and self.replies_to_lose > 0:
                    self.replies_to_lose -= 1
                    break
                if not (link.to_replica and self.starving_replica):
                    link.client.sendall(data)
        _hang_up(link.client)


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
