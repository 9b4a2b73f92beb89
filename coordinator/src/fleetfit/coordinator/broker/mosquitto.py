"""The Mosquitto process: its configuration, and starting, reloading and stopping it.

It works in a folder of its own and opens its files by relative paths. So no path of the user's stands in
its configuration, and it can run as an account that may not enter the folders above.
"""

import ctypes
import errno
import logging
import os
import pwd
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.private_files import Owner, owner_of, write_private
from fleetfit.coordinator.broker.addresses import Listener

CONFIGURATION, PASSWORDS, ACL, IDENTITY = "mosquitto.conf", "passwords", "acl", "server.pem"
_PID = "pid"
_DESCRIPTORS = 16_384
_PATIENCE_SECONDS = 15
_PR_SET_PDEATHSIG = 1

_log = logging.getLogger(__name__)


def configuration(listener: Listener) -> str:
    return f"""\
# Written by fleetfit, which overwrites any change.
allow_anonymous false
password_file {PASSWORDS}
acl_file {ACL}
persistence false
set_tcp_nodelay true
max_packet_size {2**20 + 2**12}
# Room for a window of chunks from each of 1,000 devices at once.
max_queued_messages 20000
memory_limit {min(psutil.virtual_memory().total // 2, 2**30)}
log_dest stderr
log_type error
log_type warning
log_timestamp false
# These would show the client ids, which keep one account from evicting another.
connection_messages false

listener {listener.port} {listener.host}
certfile {IDENTITY}
keyfile {IDENTITY}
"""


def find_program() -> str:
    # Only root has the sbin folders on its path.
    folders = [*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    program = shutil.which("mosquitto", path=os.pathsep.join(folders))
    if program is None:
        raise InputError(
            "Mosquitto is not installed: run `sudo apt install mosquitto` (or `brew install mosquitto`), "
            "or pass --broker URL to use a broker that you already run"
        )
    return program


def unprivileged(owner: Owner) -> Owner:
    """Who runs the broker for this user. What faces the network never runs as root."""
    if owner[0] != 0:
        return owner
    try:
        account = pwd.getpwnam("mosquitto")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return account.pw_uid, account.pw_gid


def reload(folder: Path) -> None:
    """Applies new accounts and certificates. Only clients that have lost their account are dropped."""
    with suppress(psutil.NoSuchProcess):
        if process := _running_in(folder):
            process.send_signal(signal.SIGHUP)


class Mosquitto:
    """A running broker. On Linux it ends with the thread that started it, however that ends."""

    def __init__(self, folder: Path, listener: Listener) -> None:
        _end_orphan(folder)
        _check_port(listener)
        _allow_many_connections()
        user, group = owner_of(folder) if os.geteuid() == 0 else (None, None)
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        self._process = subprocess.Popen(
            [find_program(), "-c", CONFIGURATION],
            cwd=folder,
            user=user,
            group=group,
            extra_groups=None if user is None else [],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C must leave the coordinator a broker to say goodbye through.
            start_new_session=True,
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
        )
        self._last_words = "no message"
        self._reader = threading.Thread(target=self._read_log, name="mosquitto-log", daemon=True)
        self._reader.start()
        try:
            write_private(folder.parent / _PID, str(self._process.pid).encode())
            self._await_listening(listener)
        except BaseException:
            self.stop()
            raise

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._reader.join()

    def _read_log(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                text = line.decode(errors="replace").strip()
                self._last_words = text
                # Any port scan, and our own check of the port, leaves one of these.
                _log.log(
                    logging.DEBUG if text.startswith("OpenSSL") else logging.WARNING, "mosquitto: %r", text
                )

    def _await_listening(self, listener: Listener) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.alive and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((listener.local_host, listener.port), 1):
                return
            time.sleep(0.02)
        self.stop()
        raise FleetfitError(f"Mosquitto did not start ({self._last_words}): it must be version 2.0 or later")


def _running_in(folder: Path) -> psutil.Process | None:
    """The recorded process, unless its number has since passed to another."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int((folder.parent / _PID).read_text()))
        if process.cmdline()[-1:] == [CONFIGURATION]:
            # Root in a container may signal another account's process, yet not look into it.
            with suppress(psutil.AccessDenied):
                return process if folder.samefile(process.cwd()) else None
            return process if process.uids().real == owner_of(folder)[0] else None
    return None


def _end_orphan(folder: Path) -> None:
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        if process := _running_in(folder):
            process.kill()
            process.wait(2)


def _check_port(listener: Listener) -> None:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    try:
        socket.create_server((listener.host, listener.port), family=family).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        # At boot the address may still be to come, and a service is not restarted after an InputError.
        raise (FleetfitError if error.errno == errno.EADDRNOTAVAIL else InputError)(
            f"cannot listen on {listener.host}:{listener.port} ({reason}): "
            "choose another with --listen HOST:PORT, or pass --broker URL to use a broker that is there"
        ) from None


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
