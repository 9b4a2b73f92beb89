"""Where the broker is, and how to reach it."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.topics import Topics

KEEPALIVE_SECONDS = 60


class ConnectError(FleetfitError):
    exit_status = 2


@dataclass(frozen=True)
class Connection:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    topics: Topics = field(default_factory=Topics)

    @classmethod
    def from_url(cls, url: str, prefix: str = "fleetfit") -> "Connection":
        parts = urlsplit(url)
        if parts.scheme != "mqtt" or not parts.hostname:
            raise InputError("a broker's URL looks like mqtt://host:1883")
        password = parts.password and unquote(parts.password)
        return cls(parts.hostname, parts.port or 1883, parts.username, password, Topics(prefix))

    def new_client(self, client_id: str) -> mqtt.Client:
        client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv311)
        client.username_pw_set(self.username, self.password)
        return client

    def connect(self, client: mqtt.Client) -> None:
        """Opens the socket and sends CONNECT. The answer comes to `on_connect`."""
        try:
            client.connect(self.host, self.port, KEEPALIVE_SECONDS)
        except OSError as error:
            raise ConnectError(f"no broker at {self.host}:{self.port} ({error}): start it") from None

    def refusal(self, reason: ReasonCode) -> ConnectError:
        return ConnectError(f"the broker refused the connection: {reason}")

    def denial(self) -> ConnectError:
        """For a client that is connected, but does not get its own message back."""
        return ConnectError("the broker's ACL denies this account its topics")
