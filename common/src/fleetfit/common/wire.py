"""Binary messages: one byte for the protocol's version and the kind of frame, then msgpack.

Fields travel by position, and each type has a one-byte tag: 0 to 19 in `control`, 20 to 39
in `convex_work`, 40 to 59 in `local_work`.
"""

import zlib
from enum import IntEnum
from typing import TypeVar

import msgspec

from fleetfit.common.errors import BadMessageError

PROTOCOL = 1
MAX_MESSAGE_BYTES = 64 * 2**20
T = TypeVar("T")


class Frame(IntEnum):
    PLAIN = PROTOCOL << 4
    DEFLATED = PLAIN + 1
    CHUNK = PLAIN + 2
    ACKNOWLEDGEMENT = PLAIN + 3
    PADDING = PLAIN + 4


class Message(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    pass


_PLAIN, _DEFLATED = bytes([Frame.PLAIN]), bytes([Frame.DEFLATED])


def encode(message: Message, deflate: bool = False) -> bytes:
    body = msgspec.msgpack.encode(message)
    if deflate and len(body) > 100:
        return _DEFLATED + zlib.compress(body, wbits=-15)
    return _PLAIN + body


def decode(data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
    if data[:1] not in (_PLAIN, _DEFLATED):
        raise BadMessageError(f"it is not a message of protocol version {PROTOCOL}")
    try:
        if data[:1] == _PLAIN:
            return decoder.decode(memoryview(data)[1:])
        return decoder.decode(zlib.decompressobj(wbits=-15).decompress(data[1:], MAX_MESSAGE_BYTES))
    except (ValueError, zlib.error, RecursionError) as error:
        raise BadMessageError(f"it is malformed ({error})") from None
