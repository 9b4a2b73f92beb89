"""A service's own retained state, read back: the echo proves the ACL, and a stranger's shows a twin.

Of two services with one name the newer gives way. It knows the older one as the state that it found
when it first connected, which comes back only if that service is still alive.
"""

import logging
from collections.abc import Callable

import msgspec

from fleetfit.common.errors import BadMessageError, InputError
from fleetfit.common.events import Node, Received
from fleetfit.common.public import parse

log = logging.getLogger(__name__)

_ECHO_SECONDS = 5.0
_ECHO_TRIES = 3
_STRIKE_SECONDS = 60.0


class _Claim(msgspec.Struct):
    state: str
    boot: str


class Presence:
    def __init__(self, node: Node, boot: str, announce: Callable[[], None], clash: str) -> None:
        """`clash` is the message for a twin."""
        self.gave_way = False
        self._node = node
        self._boot = boot
        self._announce = announce
        self._clash = clash
        self._echoed = False
        self._predecessor: str | None = None
        self._strikes: list[float] = []

    def on_connect(self, tries_left: int = _ECHO_TRIES) -> None:
        """Call it after subscribing to the state's topic."""
        if tries_left == 0:
            self._node.stop(None)
            return
        self._announce()
        self._node.after(_ECHO_SECONDS, lambda: self._check_echo(tries_left - 1))

    def _check_echo(self, tries_left: int) -> None:
        if not self._echoed and self._node.connected:
            self.on_connect(tries_left)

    def on_state(self, message: Received) -> None:
        try:
            claim = parse(message.payload, _Claim)
        except BadMessageError:
            self._announce()
            return
        if claim.boot == self._boot:
            self._echoed = True
            if claim.state in ("lost", "offline"):
                self._announce()
        elif not self._echoed:
            self._predecessor = claim.boot
        else:
            self._on_twin(claim.boot)

    def _on_twin(self, boot: str) -> None:
        now = self._node.now
        self._strikes = [at for at in self._strikes if now - at < _STRIKE_SECONDS] + [now]
        # One strike may be an old state from a restarted broker. Twins that started together both reach
        # the higher count, but one reaches it first.
        if len(self._strikes) >= (2 if boot == self._predecessor else 6):
            self.gave_way = True
            self._node.stop(InputError(self._clash))
            return
        if len(self._strikes) == 1:
            log.warning("%s", self._clash)
        self._announce()
