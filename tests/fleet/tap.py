"""A TCP proxy before the broker, which records what crosses the devices' sockets, and can hold it."""

import contextlib
import socket
import threading
import time

PUBLISH = 3


class Tap:
    def __init__(self, broker_port, delay=0.0):
        self.holding = False
        self._delay = delay
        self._hold_at = None
        self._released = threading.Event()
        self._broker_port = broker_port
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._server]
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self.streams = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def hold_when(self, check):
        """Once `check(data)` is true, nothing passes until `release`."""
        self._hold_at = check

    def release(self):
        self._released.set()

    @property
    def bytes(self):
        return sum(map(len, self.streams))

    def messages(self):
        """Every PUBLISH, as a topic and a payload."""
        for stream in map(bytes, self.streams):
            at = 0
            while at < len(stream):
                kind, size, shift = stream[at] >> 4, 0, 0
                while True:
                    at += 1
                    size, shift = size | (stream[at] & 127) << shift, shift + 7
                    if stream[at] < 128:
                        break
                body, at = stream[at + 1 : at + 1 + size], at + 1 + size
                if kind == PUBLISH:
                    end = 2 + int.from_bytes(body[:2])
                    yield body[2:end].decode(), body[end:]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                device, _ = self._server.accept()
                broker = socket.socket()
                if broker.connect_ex(("127.0.0.1", self._broker_port)):
                    device.close()
                    broker.close()
                    continue
                self._sockets += [device, broker]
                for source, sink in ((device, broker), (broker, device)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.streams.append(stream := bytearray())
                    threading.Thread(target=self._pump, args=(source, sink, stream), daemon=True).start()

    def _pump(self, source, sink, stream):
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                stream += data
                if self.holding or (self._hold_at and self._hold_at(data)):
                    self.holding = True
                    self._released.wait()
                time.sleep(self._delay)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
