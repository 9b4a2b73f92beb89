"""The broker's part of the state folder. One file is the record, and Mosquitto's files follow from it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from fleetfit.common.connection import Connection, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.private_files import make_private_folder, owner_of, write_private
from fleetfit.common.topics import Topics, check_name
from fleetfit.coordinator.broker import certificates, mosquitto
from fleetfit.coordinator.broker.accounts import (
    COORDINATOR,
    GATEWAY_OPERATOR,
    Account,
    Role,
    acl_file,
    new_password,
    password_file,
)
from fleetfit.coordinator.broker.addresses import Listener

_SERVICE_ROLES: dict[str, Role] = {COORDINATOR: "coordinator", GATEWAY_OPERATOR: "operator"}


class Record(msgspec.Struct):
    version: Literal[1]
    listener: Listener
    prefix: str
    authority: str
    """The CA's key and certificate."""
    service_passwords: dict[str, str]
    accounts: dict[str, Account]
    extra_hosts: list[str]
    """Names of the gateway that it cannot see for itself."""

    def connection(self, name: str, password: str, hosts: list[str]) -> Connection:
        tls = Tls(certificates.certificate_text(self.authority.encode()))
        first, *others = dict.fromkeys(hosts)
        port, topics, role = self.listener.port, Topics(self.prefix), self.accounts[name].role
        return Connection(first, port, name, password, topics, tls, tuple(others), enrolled=True, role=role)

    def service_connection(self, name: str) -> Connection:
        return self.connection(name, self.service_passwords[name], [self.listener.local_host])

    def enroll(self, name: str, role: Role, hosts: list[str]) -> Connection:
        if check_name(name) in _SERVICE_ROLES:
            raise InputError(f"the name {name} is the gateway's own: choose another")
        if name in self.accounts:
            raise InputError(
                f"{name} is already enrolled: for a new join file, run `fleetfit revoke {name}` first"
            )
        password = new_password()
        self.accounts[name] = Account.with_password(role, password)
        self.extra_hosts = list(dict.fromkeys(self.extra_hosts + hosts))
        return self.connection(name, password, hosts + self.listener.public_hosts())

    def revoke(self, name: str) -> None:
        if name in _SERVICE_ROLES:
            raise InputError(f"the account {name} is the gateway's own, and cannot be revoked")
        if self.accounts.pop(name, None) is None:
            raise InputError(f"{name!r} is not enrolled: check its spelling")


class Registry:
    def __init__(self, state: Path) -> None:
        self._folder = state / "broker"
        self._file = self._folder / "registry.json"
        self.mosquitto_folder = self._folder / "mosquitto"

    def set_up(self, listener: Listener, prefix: str) -> Record:
        """Keeps the authority and the accounts of earlier runs."""
        make_private_folder(self._folder)
        make_private_folder(self.mosquitto_folder, mosquitto.unprivileged(owner_of(self._folder)))
        with self._lock():
            record = self._read() if self._file.exists() else _new_record(listener, prefix)
            record.listener, record.prefix = listener, prefix
            self._save(record)
            return record

    @contextmanager
    def editing(self) -> Iterator[Record]:
        """Changes take effect as the block ends, unless it raises."""
        with self._lock():
            record = self._read()
            yield record
            self._save(record)

    def renew_certificate(self) -> None:
        with self._lock():
            if self._certify(self._read()):
                mosquitto.reload(self.mosquitto_folder)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _read(self) -> Record:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Record)
        except msgspec.DecodeError as error:
            raise InputError(
                f"{self._file} is damaged or from a newer fleetfit ({error}): "
                f"restore it, or delete {self._folder} and enroll every device again"
            ) from None

    def _save(self, record: Record) -> None:
        roles = {name: account.role for name, account in record.accounts.items()}
        # The ACL comes first: an account that it does not name counts as a device.
        files = {
            mosquitto.ACL: acl_file(roles, Topics(record.prefix)),
            mosquitto.PASSWORDS: password_file(record.accounts),
            mosquitto.CONFIGURATION: mosquitto.configuration(record.listener),
        }
        if not self._file.exists():
            (self.mosquitto_folder / mosquitto.IDENTITY).unlink(missing_ok=True)  # Another authority's.
        write_private(self._file, msgspec.json.format(msgspec.json.encode(record)))
        for name, text in files.items():
            write_private(self.mosquitto_folder / name, text.encode())
        self._certify(record)
        mosquitto.reload(self.mosquitto_folder)

    def _certify(self, record: Record) -> bool:
        """Whether a new certificate was needed, for its age or for a new address."""
        path = self.mosquitto_folder / mosquitto.IDENTITY
        listener, now = record.listener, datetime.now(UTC)
        hosts = dict.fromkeys(
            [*listener.public_hosts(), *record.extra_hosts, listener.local_host, "localhost"]
        )
        if path.exists() and certificates.still_serves(path.read_bytes(), hosts, now):
            return False
        write_private(path, certificates.new_server_identity(record.authority.encode(), hosts, now))
        return True


def _new_record(listener: Listener, prefix: str) -> Record:
    passwords = {name: new_password() for name in _SERVICE_ROLES}
    accounts = {name: Account.with_password(role, passwords[name]) for name, role in _SERVICE_ROLES.items()}
    return Record(1, listener, prefix, certificates.new_authority().decode(), passwords, accounts, [])
