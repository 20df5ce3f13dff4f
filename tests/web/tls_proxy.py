"""A proxy on loopback that ends TLS, as one in front of `stream-nb serve` would."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

import trustme


@contextmanager
def tls_proxy(port):
    """Yields the HTTPS address of the server on this port."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", port)) as server,
            ):
                while True:
                    for end in select.select([client, server], [], [])[0]:
                        if not (data := end.recv(65_536)):  # more than a TLS record, so none is left half read
                            return
                        (server if end is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
