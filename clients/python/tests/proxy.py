"""A TCP proxy whose connections can go dead."""

import contextlib
import socket
import threading


class Proxy:
    """Once a client has sent `trigger`, nothing more comes back on that one connection."""

    def __init__(self, address, trigger=None):
        host, port = address.split(":")
        self._upstream = (host, int(port))
        self._trigger = trigger
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients = []
        self.deaf = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _cut(self._listener, *self._clients)
        self._listener.close()

    def deafen_all(self):
        self.deaf.update(self._clients)

    def cut_the_deaf(self):
        _cut(*self.deaf)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(self._upstream) as server, contextlib.suppress(OSError):
            threading.Thread(target=self._relay_back, args=[server, client], daemon=True).start()
            try:
                while data := client.recv(1 << 16):
                    if self._trigger and self._trigger in data:
                        self._trigger = None
                        self.deaf.add(client)
                    server.sendall(data)
            finally:
                _cut(server)

    def _relay_back(self, server, client):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                if client not in self.deaf:
                    client.sendall(data)
        _cut(client)


def _cut(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
