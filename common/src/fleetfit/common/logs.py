"""One line per event, on standard error."""

import logging
import os
import signal

from fleetfit.common.errors import BadMessageError

log = logging.getLogger(__name__)

_SYSLOG_LEVELS = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_REFUSALS_PER_MINUTE = 20


def printable(text: str) -> str:
    """Users' text, unable to break a line or steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class _LineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = printable(record.message)
        if "JOURNAL_STREAM" in os.environ:  # journald adds the time, and reads the level from this mark
            return f"<{_SYSLOG_LEVELS.get(record.levelno, 3)}>{line}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: {line}"


def run_as_service(level: int = logging.INFO) -> None:
    """Logs from `level` up, and makes SIGTERM end the process as Ctrl-C does."""
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter())
    logging.getLogger("fleetfit").addHandler(handler)
    logging.getLogger("fleetfit").setLevel(level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


class RefusalLog:
    """Names the senders of bad messages, without letting one of them flood the log."""

    def __init__(self) -> None:
        self._minute = 0
        self._lines = 0

    def add(self, sender: str, error: BadMessageError, now: float) -> None:
        if int(now // 60) != self._minute:
            self._minute, self._lines = int(now // 60), 0
        self._lines += 1
        if self._lines <= _REFUSALS_PER_MINUTE:
            log.warning("refused a message from %s: %s", sender[:64], error)
