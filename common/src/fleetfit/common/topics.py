"""Every topic, and the rule for the names that stand in them."""

import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from fleetfit.common.errors import InputError

DEFAULT_PREFIX = "fleetfit"
ANY = "+"
_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"
Name = Annotated[str, Meta(pattern=_NAME)]


def is_name(text: str) -> bool:
    return re.match(_NAME, text) is not None


def check_name(text: str, what: str = "device name") -> str:
    if not is_name(text):
        raise InputError(
            f"{text!r} is not a usable {what}: use up to 64 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return text


@dataclass(frozen=True)
class Topics:
    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        for level in self.prefix.split("/"):
            check_name(level, "topic prefix")

    @property
    def root(self) -> str:
        return f"{self.prefix}/v1"

    def levels(self, topic: str) -> list[str]:
        return topic[len(self.prefix) + len("/v1/") :].split("/")

    # JSON, for people.

    def coordinator_state(self) -> str:
        return f"{self.root}/coordinator/state"

    def device(self, name: str, leaf: str) -> str:
        """`leaf` is state or resources."""
        return f"{self.root}/device/{name}/{leaf}"

    def job(self, job: str, leaf: str) -> str:
        """`leaf` is state, plan, progress or round."""
        return f"{self.root}/job/{job}/{leaf}"

    def request(self, verb: str) -> str:
        return f"{self.root}/request/{verb}"

    def response(self, verb: str) -> str:
        return f"{self.root}/response/{verb}"

    # msgpack. Each names the device that may write or read it, so that an ACL can hold it to that.

    def task(self, device: str) -> str:
        return f"{self.root}/task/{device}"

    def reply(self, device: str) -> str:
        return f"{self.root}/reply/{device}"

    def rows(self, receiver: str, sender: str) -> str:
        """Rows, and in the other direction their acknowledgements."""
        return f"{self.root}/rows/{receiver}/{sender}"


def packet_bytes(topic: str, payload_bytes: int) -> int:
    """The size of an MQTT 3.1.1 PUBLISH packet at QoS 0."""
    body = 2 + len(topic) + payload_bytes
    return 1 + (body.bit_length() + 6) // 7 + body
