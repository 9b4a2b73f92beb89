"""Where the broker listens, and the names and addresses by which others may find it."""

import re
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

import psutil

from fleetfit.common.connection import PORTS
from fleetfit.common.errors import InputError

_HOST_NAME = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return None if "%" in host else ip_address(host)
    except ValueError:
        return None


def is_host(text: str) -> bool:
    return as_address(text) is not None or _HOST_NAME.fullmatch(text) is not None


@dataclass(frozen=True)
class Listener:
    host: str = ""
    """Empty for every interface."""
    port: int = PORTS["mqtts"]

    @classmethod
    def parse(cls, text: str | None) -> "Listener":
        malformed = InputError(f"--listen takes HOST:PORT, such as 192.168.1.5:8883 or :8883, not {text!r}")
        try:
            parts = urlsplit(f"//{text or ''}")
            host, port = parts.hostname or "", parts.port
        except ValueError:
            raise malformed from None
        if port == 0 or parts.netloc != (text or "") or host.isdigit() or (host and not is_host(host)):
            raise malformed
        return cls(host, port or cls.port)

    @property
    def local_host(self) -> str:
        """For clients on the gateway."""
        return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    def public_hosts(self) -> list[str]:
        """For join files. Addresses are quick to try; the names outlast a change of address."""
        address = as_address(self.host)
        if self.host == "localhost" or (address and address.is_loopback):
            return [self.host]
        addresses = [self.host] if self.local_host == self.host else self._interface_addresses()
        name = socket.gethostname().lower()
        names = [name, f"{name.partition('.')[0]}.local"]
        return list(dict.fromkeys(filter(is_host, addresses + names)))

    def _interface_addresses(self) -> list[str]:
        families = {"0.0.0.0": [socket.AF_INET], "::": [socket.AF_INET6]}
        return [
            entry.address
            for family in families.get(self.host, [socket.AF_INET, socket.AF_INET6])
            for entries in psutil.net_if_addrs().values()
            for entry in entries
            if entry.family == family and (address := as_address(entry.address)) and not address.is_loopback
        ]
