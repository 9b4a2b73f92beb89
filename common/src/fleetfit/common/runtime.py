"""Drives nodes over MQTT: one selector loop for the sockets and timers, and one thread for slow work.

paho's own thread is not used. Its callbacks only enqueue, and no message waits for a change of thread.
"""

import heapq
import itertools
import logging
import math
import queue
import random
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import paho.mqtt.client as mqtt
from paho.mqtt.reasoncodes import ReasonCode

from fleetfit.common import events
from fleetfit.common.connection import ConnectError, Connection
from fleetfit.common.memory import return_freed_memory

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0
_BURST = 16
_KEEPALIVE_CHECK_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 4.0


class Runtime:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self._links: list[_Link] = []
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._ready: deque[Callable[[], None]] = deque()
        self._work: queue.SimpleQueue[tuple[_Link, events.Compute] | None] = queue.SimpleQueue()
        self._unfinished = 0
        self._wake, self._woken = socket.socketpair()
        self.selector.register(self._woken, selectors.EVENT_READ, lambda _: self._woken.recv(4096))
        threading.Thread(target=self._work_for_ever, daemon=True).start()

    def add(self, node: events.Node, connection: Connection, wait_for_broker: bool = False) -> None:
        """Connects now, and again whenever the connection breaks."""
        link = _Link(self, node, connection, wait_for_broker)
        self._links.append(link)
        link.connect()

    def run(self, until: Callable[[], object] = lambda: False, timeout: float = math.inf) -> bool:
        """Whether `until` came true in time."""
        deadline = time.monotonic() + timeout
        while True:
            while self._ready:
                self._ready.popleft()()
            if until():
                return True
            now = time.monotonic()
            if now >= deadline:
                return False
            wake_at = min(deadline, self._timers[0][0] if self._timers else now + 60)
            for key, mask in self.selector.select(max(0.0, wake_at - now)):
                key.data(mask)
            while self._timers and self._timers[0][0] <= now:
                self._ready.append(heapq.heappop(self._timers)[2])

    def call(self, node: events.Node, step: Callable[[], None]) -> None:
        """Runs one of a node's steps as an event, from the loop's thread."""
        next(link for link in self._links if link.node is node).dispatch(events.TimerFired(step))

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._ready.append(callback)

    def call_later(self, delay: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay, next(self._order), callback))

    def compute(self, link: "_Link", action: events.Compute) -> None:
        if action.quick and not self._unfinished:
            self._ready.append(partial(link.dispatch, _timed(action)))
        else:
            self._unfinished += 1
            self._work.put((link, action))

    def _work_for_ever(self) -> None:
        while item := self._next_work():
            self._ready.append(partial(self._finish, item[0], _timed(item[1])))
            del item  # or the last job's rows would stay in memory
            try:
                self._wake.send(b"!")
            except OSError:
                return  # the runtime has closed

    def _next_work(self) -> "tuple[_Link, events.Compute] | None":
        try:
            return self._work.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            return_freed_memory()
            return self._work.get()

    def _finish(self, link: "_Link", event: events.Computed[Any]) -> None:
        self._unfinished -= 1
        link.dispatch(event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._work.put(None)
        for link in self._links:
            link.close()
        for resource in (self.selector, self._wake, self._woken):
            resource.close()


def _timed(action: events.Compute) -> events.Computed[Any]:
    start = time.perf_counter()
    value, flops = action.run()
    return events.Computed(action.then, value, flops, time.perf_counter() - start)


class _Link:
    """One node's connection to the broker."""

    def __init__(
        self, runtime: Runtime, node: events.Node, connection: Connection, wait_for_broker: bool
    ) -> None:
        self.node = node
        self._runtime = runtime
        self._connection = connection
        self._keep_trying = wait_for_broker
        self._ever_connected = False
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._last_failure = ""
        self._socket: Any = None
        self._writing = False
        self._answered = False
        self._client = client = connection.new_client(node.client_id)
        client.on_socket_open = self._on_socket_open
        client.on_socket_close = self._on_socket_close
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        self._check_keepalive()

    def connect(self) -> None:
        if will := self.node.will():
            self._client.will_set(will.topic, will.payload, retain=will.retain)
        try:
            self._connection.connect(self._client)
        except ConnectError as error:
            self._report(error)
            self._retry()

    def dispatch(self, event: events.Event) -> None:
        actions = self.node.handle(event, time.monotonic())
        # Sent one by one, each packet of a large round would wake the broker.
        if is_burst := len(actions) > _BURST:
            self._cork(True)
        for action in actions:
            match action:
                case events.Publish():
                    if self.node.connected:
                        self._client.publish(action.topic, action.payload, retain=action.retain)
                case events.Compute():
                    self._runtime.compute(self, action)
                case events.SetTimer():
                    fire = partial(self.dispatch, events.TimerFired(action.then))
                    self._runtime.call_later(action.delay, fire)
                case events.Subscribe():
                    self._client.subscribe([(pattern, 0) for pattern in action.patterns])
                case events.Stop():
                    raise action.error or self._connection.denial()
        if is_burst:
            self._cork(False)
        self._watch_writes()

    def _cork(self, on: bool) -> None:
        if self._socket and hasattr(socket, "TCP_CORK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, on)

    def close(self) -> None:
        self.dispatch(events.Stopping())
        self._client.disconnect()

    def _report(self, error: ConnectError) -> None:
        if not self._keep_trying or (error.permanent and not self._ever_connected):
            raise error
        if str(error) != self._last_failure:
            self._last_failure = str(error)
            log.warning("%s (trying again)", error)

    def _retry(self) -> None:
        self._runtime.call_later(self._retry_seconds * random.uniform(0.5, 1), self.connect)
        self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)

    def _check_keepalive(self) -> None:
        if self._socket:
            self._client.loop_misc()
        self._runtime.call_later(_KEEPALIVE_CHECK_SECONDS, self._check_keepalive)

    def _watch_writes(self) -> None:
        if self._socket and self._writing != self._client.want_write():
            self._writing = not self._writing
            mask = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._writing else 0)
            self._runtime.selector.modify(self._socket, mask, self._on_ready)

    def _on_ready(self, mask: int) -> None:
        if mask & selectors.EVENT_READ:
            self._client.loop_read()
            # TLS may hold decrypted bytes that the selector cannot see.
            while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                self._client.loop_read()
        if mask & selectors.EVENT_WRITE and self._socket:
            self._client.loop_write()
        self._watch_writes()

    def _on_socket_open(self, _client: mqtt.Client, _data: object, opened: Any) -> None:
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._writing, self._answered = opened, False, False
        self._runtime.selector.register(opened, selectors.EVENT_READ, self._on_ready)

    def _on_socket_close(self, _client: mqtt.Client, _data: object, closed: Any) -> None:
        if self._socket and self._runtime.selector.get_map() is not None:
            self._socket = None
            self._runtime.selector.unregister(closed)
            self._runtime.call_soon(self._lost)

    def _lost(self) -> None:
        if self.node.connected:
            log.warning("lost the connection to the broker (trying again)")
        elif not self._answered:
            self._report(self._connection.hangup())
        self.dispatch(events.Disconnected())
        self._retry()

    def _on_connect(
        self, _client: mqtt.Client, _data: object, _flags: object, reason: ReasonCode, _: object
    ) -> None:
        self._answered = True
        if reason.is_failure:
            self._runtime.call_soon(partial(self._report, self._connection.refusal(reason)))
            return
        self._keep_trying = self._ever_connected = True
        self._retry_seconds, self._last_failure = _FIRST_RETRY_SECONDS, ""
        self._runtime.call_soon(partial(self.dispatch, events.Connected()))

    def _on_message(self, _client: mqtt.Client, _data: object, message: mqtt.MQTTMessage) -> None:
        event = events.Received(message.topic, bytes(message.payload), message.retain)
        self._runtime.call_soon(partial(self.dispatch, event))
