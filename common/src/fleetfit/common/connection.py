"""Where the broker is, how to reach it, and what to tell a person when that fails."""

import hashlib
import socket
import ssl
import time
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.topics import DEFAULT_PREFIX, Topics

KEEPALIVE_SECONDS = 60
CONNECT_SECONDS = 4
PORTS = {"mqtt": 1883, "mqtts": 8883}

# OpenSSL's numbers, which the ssl module does not name.
_NO_CHECK_TIME = 0x200000
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_ADDRESS = 9, 10, 62, 64


class ConnectError(FleetfitError):
    """`permanent` says that trying again is of no use until a person acts."""

    exit_status = 2

    def __init__(self, message: str, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


@dataclass(frozen=True)
class Tls:
    ca: str | None = None
    """PEM text. None trusts the system's authorities."""
    certificate_file: str | None = None
    key_file: str | None = None


@dataclass(frozen=True)
class Connection:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    topics: Topics = field(default_factory=Topics)
    tls: Tls | None = None
    other_hosts: tuple[str, ...] = ()
    """Further names and addresses of the same broker."""
    enrolled: bool = False
    """The broker is a coordinator's own: its CA vouches for nothing else, and the password is random."""
    role: str | None = None
    """What the account was enrolled as. The broker enforces it; knowing it makes a refusal quick."""

    @classmethod
    def from_url(cls, url: str, prefix: str = DEFAULT_PREFIX) -> "Connection":
        # The URL may hold a password, so no message repeats it.
        malformed = InputError(
            "a broker's URL looks like mqtt://host:1883 or mqtts://user@host:8883; "
            "put the password in FLEETFIT_PASSWORD"
        )
        try:
            parts = urlsplit(url)
            port = parts.port or PORTS[parts.scheme]
        except (ValueError, KeyError):
            raise malformed from None
        if parts.scheme not in PORTS or not parts.hostname:
            raise malformed
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise malformed
        username, password = (unquote(part) if part else None for part in (parts.username, parts.password))
        tls = Tls() if parts.scheme == "mqtts" else None
        return cls(parts.hostname, port, username, password, Topics(prefix), tls)

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.host, *self.other_hosts)

    def require_role(self, *roles: str) -> None:
        if self.role not in (None, *roles):
            raise ConnectError(
                f"{self.username} is enrolled as {self.role}, and the broker's ACL denies it this: "
                f"use a join file from `fleetfit enroll NAME --role {roles[0]}`",
                permanent=True,
            )

    def new_client(self, client_id: str) -> mqtt.Client:
        if self.enrolled:
            # A broker drops a client when another claims its id, so make the id one that no other
            # account can guess. The same join file still gives the same id.
            proof = hashlib.sha256(f"{client_id}:{self.password}".encode()).hexdigest()
            client_id = f"{client_id}-{proof[:24]}"
        client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv311)
        client.connect_timeout = CONNECT_SECONDS
        client.username_pw_set(self.username, self.password)
        if self.tls:
            client.tls_set_context(self._tls_context(self.tls))
        return client

    def connect(self, client: mqtt.Client) -> None:
        """Opens the socket and sends CONNECT. The answer comes to `on_connect`."""
        failures: list[tuple[str, Exception]] = []
        for host in sorted(self.hosts, key=lambda host: host != client.host):  # The last one used is first.
            try:
                client.connect(host, self.port, KEEPALIVE_SECONDS)
            except (OSError, UnicodeError) as error:
                failures.append((host, error))
            else:
                return
        for host, failure in failures:
            if isinstance(failure, ssl.SSLCertVerificationError):
                raise self._distrust(host, failure)
        raise self._unreachable([failure for _, failure in failures])

    def refusal(self, reason: ReasonCode) -> ConnectError:
        """For a CONNACK that says no."""
        if reason.getName() not in ("Not authorized", "Bad user name or password"):
            return ConnectError(f"the broker at {self._where} turned us away ({reason}): see its log")
        if self.enrolled:
            message = (
                f"the join file of {self.username} has been revoked or replaced: "
                f"run `fleetfit enroll {self.username}` on the gateway for a new one"
            )
        elif self.username is None:
            message = (
                f"the broker at {self._where} admits no anonymous client: "
                "pass --join FILE, or set FLEETFIT_USERNAME and FLEETFIT_PASSWORD"
            )
        else:
            message = (
                f"wrong user name or password for {self.username!r} at {self._where}: "
                "check FLEETFIT_PASSWORD, and that the account exists on the broker"
            )
        return ConnectError(message, permanent=True)

    def hangup(self) -> ConnectError:
        """For a connection that closes before any CONNACK."""
        if self.enrolled:
            remedy = "see the coordinator's log"
        elif self.tls is None:
            remedy = "if that port uses TLS, write mqtts:// or pass --join FILE"
        elif self.tls.certificate_file is None:
            remedy = "if it wants a client certificate, pass --cert and --key"
        else:
            remedy = f"check that it accepts the client certificate {self.tls.certificate_file}"
        return ConnectError(f"the broker at {self._where} hung up without an answer: {remedy}")

    def denial(self) -> ConnectError:
        """For a client that is connected, but does not get its own message back."""
        remedy = (
            "use a join file of the right --role, and leave --name out"
            if self.enrolled
            else "grant those that docs/deploying.md lists, and check --prefix and --name"
        )
        account = repr(self.username) if self.username else "this client"
        return ConnectError(
            f"the broker's ACL denies {account} its topics under {self.topics.root}/: {remedy}",
            permanent=True,
        )

    @property
    def _where(self) -> str:
        return ", ".join(
            f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}" for host in self.hosts
        )

    def _tls_context(self, tls: Tls) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=tls.ca)
        except (ssl.SSLError, TypeError):
            raise InputError(
                "the CA is not a PEM certificate: check --ca, or copy the join file again"
            ) from None
        if self.enrolled:
            # The CA's signature alone identifies the gateway, whatever its address and either clock.
            context.check_hostname = False
            context.verify_flags |= _NO_CHECK_TIME
        if tls.certificate_file:
            try:
                context.load_cert_chain(tls.certificate_file, tls.key_file, password="")
            except OSError:
                raise InputError(
                    f"cannot use the client certificate {tls.certificate_file}: "
                    "--cert and --key take a readable PEM certificate and its unencrypted key"
                ) from None
        return context

    def _distrust(self, host: str, error: ssl.SSLCertVerificationError) -> ConnectError:
        subject = f"the certificate of the broker at {host}"
        if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
            today = time.strftime("%Y-%m-%d")
            return ConnectError(f"{subject} is not valid on {today}: set this machine's clock, or renew it")
        if error.verify_code in (_WRONG_NAME, _WRONG_ADDRESS):
            return ConnectError(f"{subject} is for another host: use a name that it lists", permanent=True)
        remedy = (
            "this join file is from another gateway or state folder, so enroll again"
            if self.enrolled
            else "pass the certificate of its authority with --ca FILE"
        )
        # One of several addresses may have passed to a stranger while the gateway is away.
        return ConnectError(f"{subject} is not trusted: {remedy}", permanent=not self.other_hosts)

    def _unreachable(self, failures: list[Exception]) -> ConnectError:
        if any(isinstance(failure, ssl.SSLError | ConnectionResetError) for failure in failures):
            remedy = (
                "see the coordinator's log" if self.enrolled else "if that port has no TLS, write mqtt://"
            )
            return ConnectError(f"the TLS handshake with {self._where} failed: {remedy}")
        if any(isinstance(failure, ConnectionRefusedError) for failure in failures):
            remedy = (
                "start `fleetfit coordinator` on the gateway"
                if self.enrolled
                else "start it, or check the port"
            )
            return ConnectError(f"no broker at {self._where} (connection refused): {remedy}")
        if all(isinstance(failure, socket.gaierror | UnicodeError) for failure in failures):
            return ConnectError(
                f"cannot find the host of {self._where}: check its spelling, or use its address"
            )
        return ConnectError(f"no answer from {self._where}: check the network, and any firewall on the way")
