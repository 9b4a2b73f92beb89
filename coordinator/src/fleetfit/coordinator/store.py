"""Jobs, checkpoints and models, in SQLite. It holds no device's sums or gradients.

Every write is one transaction, so a crash or a full disk leaves the last whole one.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.public import FINAL_PHASES, History, JobPlan, JobState, Round
from fleetfit.coordinator.checkpoint import Checkpoint

FORMAT = 1
JOBS_KEPT = 1000

_TABLES = f"""
BEGIN;
CREATE TABLE jobs (number INTEGER PRIMARY KEY, job TEXT UNIQUE, finished INTEGER, state BLOB, plan BLOB);
CREATE TABLE checkpoints (job TEXT PRIMARY KEY REFERENCES jobs(job) ON DELETE CASCADE, checkpoint BLOB);
CREATE TABLE models (job TEXT PRIMARY KEY REFERENCES jobs(job) ON DELETE CASCADE, model BLOB);
CREATE TABLE rounds (
    job TEXT REFERENCES jobs(job) ON DELETE CASCADE, round INTEGER, record BLOB, PRIMARY KEY (job, round)
);
CREATE TABLE deliveries (
    device TEXT PRIMARY KEY, job TEXT REFERENCES jobs(job) ON DELETE CASCADE, checksum INTEGER
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store:
    def __init__(self, path: Path | None) -> None:
        """Without a path it lives in memory. One thread at a time may use it."""
        self._path = path
        with self._explaining():
            self._db = sqlite3.connect(path or ":memory:", check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise InputError(f"{path} was written by a newer fleetfit: upgrade this one")
            for pragma in ("journal_mode = WAL", "foreign_keys = ON", "cache_size = -512"):
                self._db.execute(f"PRAGMA {pragma}")
            if version == 0:
                self._db.executescript(_TABLES)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            cause = (
                "the gateway's disk is full: free some space"
                if full
                else f"{error}: check the gateway's disk"
            )
            raise FleetfitError(f"cannot use {self._path}: {cause}") from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explaining(), self._db:
            yield self._db

    def _column(self, query: str, *values: object) -> list[bytes]:
        with self._explaining():
            return [row[0] for row in self._db.execute(query, values)]

    def add(self, state: JobState) -> bool:
        """False if the job is known already."""
        with self._transaction() as db:
            query = "INSERT OR IGNORE INTO jobs (job, finished, state) VALUES (?, 0, ?)"
            return db.execute(query, (state.job, msgspec.json.encode(state))).rowcount > 0

    def save(
        self, state: JobState, plan: JobPlan | None, rounds: Sequence[Round], checkpoint: Checkpoint
    ) -> None:
        with self._transaction() as db:
            self._update(state, plan, rounds)
            db.execute(
                "REPLACE INTO checkpoints VALUES (?, ?)", (state.job, msgspec.msgpack.encode(checkpoint))
            )

    def finish(
        self,
        state: JobState,
        plan: JobPlan | None = None,
        rounds: Sequence[Round] = (),
        model: bytes | None = None,
        owed_to: Iterable[str] = (),
    ) -> None:
        with self._transaction() as db:
            self._update(state, plan, rounds)
            db.execute("DELETE FROM checkpoints WHERE job = ?", (state.job,))
            if model is not None:
                db.execute("REPLACE INTO models VALUES (?, ?)", (state.job, model))
                checksum = zlib.crc32(model)
                db.executemany(
                    "REPLACE INTO deliveries VALUES (?, ?, ?)",
                    ((name, state.job, checksum) for name in owed_to),
                )
            db.execute(
                "DELETE FROM jobs WHERE finished AND number <= (SELECT max(number) FROM jobs) - ?",
                (JOBS_KEPT,),
            )

    def _update(self, state: JobState, plan: JobPlan | None, rounds: Sequence[Round]) -> None:
        self._db.execute(
            "UPDATE jobs SET finished = ?, state = ?, plan = coalesce(?, plan) WHERE job = ?",
            (
                state.phase in FINAL_PHASES,
                msgspec.json.encode(state),
                plan and msgspec.json.encode(plan),
                state.job,
            ),
        )
        records = ((state.job, record.round, msgspec.json.encode(record)) for record in rounds)
        self._db.executemany("REPLACE INTO rounds VALUES (?, ?, ?)", records)

    def states(self, finished: bool, most: int = JOBS_KEPT) -> list[JobState]:
        """The latest, oldest first."""
        found = self._column(
            "SELECT state FROM jobs WHERE finished = ? ORDER BY number DESC LIMIT ?", finished, most
        )
        return [msgspec.json.decode(state, type=JobState) for state in reversed(found)]

    def checkpoint(self, job: str) -> Checkpoint:
        found = self._column("SELECT checkpoint FROM checkpoints WHERE job = ?", job)
        return msgspec.msgpack.decode(found[0], type=Checkpoint) if found else Checkpoint()

    def history(self, job: str) -> History:
        with self._explaining():
            row = self._db.execute("SELECT state, plan FROM jobs WHERE job = ?", (job,)).fetchone()
        if row is None:
            raise InputError(f"there is no job {job}: `fleetfit jobs` lists them")
        records = self._column("SELECT record FROM rounds WHERE job = ? ORDER BY round", job)
        return History(
            state=msgspec.json.decode(row[0], type=JobState),
            plan=row[1] and msgspec.json.decode(row[1], type=JobPlan),
            rounds=[msgspec.json.decode(record, type=Round) for record in records],
        )

    def model(self, job: str) -> bytes:
        if found := self._column("SELECT model FROM models WHERE job = ?", job):
            return found[0]
        raise InputError(f"job {job} has no model: `fleetfit jobs` shows how it ended")

    def deliveries(self) -> dict[str, tuple[str, int]]:
        """The job whose model each device should have, and that model's checksum."""
        with self._explaining():
            rows = self._db.execute("SELECT device, job, checksum FROM deliveries")
            return {device: (job, checksum) for device, job, checksum in rows}

    def close(self) -> None:
        self._db.close()
