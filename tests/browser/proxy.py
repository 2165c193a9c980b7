"""A reverse proxy on 127.0.0.1, which does to a request what nginx or Caddy would."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def forwarding(address):
    """Yield an address whose requests reach `address` with an X-Forwarded-For header."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", urlsplit(address).port)) as app:
                while True:
                    for side in select.select([self.request, app], [], [])[0]:
                        if not (data := side.recv(65_536)):
                            return
                        if side is app:
                            self.request.sendall(data)
                        else:
                            app.sendall(data.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\nX-Forwarded-For: 192.0.2.7\r\n"))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
