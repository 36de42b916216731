"""An HTTP CONNECT proxy that knows one host, counts bytes, and can cut a tunnel."""

import socket
import socketserver
import threading
from collections import Counter
from contextlib import suppress

HOST = "gateway.test"  # no resolver knows it, so only the proxy leads there


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.carried, self.cut_at, self.tunnels, self.open = Counter(), {}, 0, True
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        host, _, port = self.rfile.readline().split()[1].decode().rpartition(":")
        while self.rfile.readline().strip():
            pass
        if host != HOST or not self.server.open:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", int(port))) as far:
            self.server.tunnels += 1
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.carry, args=("down", far, self.request)).start()
            self.carry("up", self.request, far)

    def carry(self, way, source, target):
        proxy = self.server
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
                proxy.carried[way] += len(data)
                if proxy.carried[way] > proxy.cut_at.get(way, float("inf")):
                    del proxy.cut_at[way]
                    break
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
