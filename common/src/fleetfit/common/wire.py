"""The base of every binary message.

Fields travel by position, and each type has a one-byte tag: 0 to 19 in `control`, 20 to 39 in
`convex_work`, 40 to 59 in `local_work`.
"""

import msgspec


class Message(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    pass
