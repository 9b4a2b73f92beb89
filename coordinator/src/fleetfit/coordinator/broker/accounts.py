"""Who may connect and what each role may do, as Mosquitto's password and ACL files."""

import hashlib
import secrets
from base64 import b64encode
from collections.abc import Mapping
from typing import Literal

import msgspec

from fleetfit.common.topics import ANY, Topics, check_name

Role = Literal["device", "operator", "monitor", "coordinator"]

COORDINATOR = "coordinator"
GATEWAY_OPERATOR = "gateway-operator"

# Mosquitto's own default. Stretching adds nothing to a random password, and a reload checks every client.
_ITERATIONS = 101


class Account(msgspec.Struct, frozen=True):
    role: Role
    password_hash: str

    @classmethod
    def with_password(cls, role: Role, password: str) -> "Account":
        salt = secrets.token_bytes(12)
        digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
        return cls(role, f"$7${_ITERATIONS}${b64encode(salt).decode()}${b64encode(digest).decode()}")


def new_password() -> str:
    return secrets.token_hex(24)


def password_file(accounts: Mapping[str, Account]) -> str:
    return "".join(f"{check_name(name)}:{account.password_hash}\n" for name, account in accounts.items())


def acl_file(roles: Mapping[str, Role], topics: Topics) -> str:
    lines = [f"pattern {access} {topic}" for access, topic in _device_rules(topics)]
    for name, role in roles.items():
        if role != "device":
            lines += ["", f"user {check_name(name)}"]
            lines += [f"topic {access} {topic}" for access, topic in _rules(name, role, topics)]
    return "\n".join(lines) + "\n"


def _device_rules(topics: Topics) -> list[tuple[str, str]]:
    return [
        ("readwrite", topics.device("%u", "state")),
        ("write", topics.device("%u", "resources")),
        ("read", topics.task("%u")),
        ("write", topics.reply("%u")),
        ("read", topics.rows("%u", ANY)),
        ("write", topics.rows(ANY, "%u")),
    ]


def _rules(name: str, role: Role, topics: Topics) -> list[tuple[str, str]]:
    public = [topics.coordinator_state(), topics.device(ANY, ANY), topics.job(ANY, ANY)]
    requests, responses = topics.request(ANY), topics.response(ANY)
    if role == "coordinator":
        both_ways = [("readwrite", topic) for topic in (*public, requests, responses)]
        return [*both_ways, ("write", topics.task(ANY)), ("read", topics.reply(ANY))]
    rules = [("read", topic) for topic in public]
    if role == "operator":
        rules += [("write", requests), ("read", responses)]
    # The devices' patterns apply to every account, unless it is denied them.
    as_device = [topics.device(name, ANY), topics.task(ANY), topics.reply(ANY), topics.rows(ANY, ANY)]
    return rules + [("deny", topic) for topic in as_device]
