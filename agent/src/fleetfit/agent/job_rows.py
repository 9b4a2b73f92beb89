"""The rows that a device has for one job: a snapshot of its own, and those that it was sent."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from fleetfit.agent.spool import open_spool, spool_rows
from fleetfit.common.arrays import Rows
from fleetfit.common.control import Parcel, Segment
from fleetfit.common.errors import BadMessageError
from fleetfit.common.packing import pack, unpack
from fleetfit.common.schema import Schema
from fleetfit.common.survey import Snapshot


class JobRows:
    def __init__(self, owner: str, snapshot: Snapshot | None, scratch: Path | None) -> None:
        self.snapshot = snapshot
        self._owner = owner
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._parcels: dict[str, dict[Segment, tuple[int, int]]] = {}  # by owner: offset and size

    @property
    def held(self) -> tuple[Segment, ...]:
        return tuple(segment for parcels in self._parcels.values() for segment in parcels)

    def keep(self, parcel: Parcel) -> None:
        parcels = self._parcels.setdefault(parcel.segment.owner, {})
        if parcel.segment not in parcels:
            self._file = self._file or open_spool(self._scratch)
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(parcel.rows)
            self._file.flush()
            parcels[parcel.segment] = (offset, len(parcel.rows))

    def packed(self, schema: Schema, segment: Segment) -> Iterator[tuple[Segment, bytes]]:
        """This device's own rows, to send. Those of others never travel on."""
        start = segment.start
        for raw in self._own(segment).training(schema, segment.start, segment.stop):
            yield Segment(self._owner, segment.edition, start, start + len(raw)), pack(raw)
            start += len(raw)

    def batch(self, schema: Schema, segments: Sequence[Segment]) -> Rows:
        blocks = (block for segment in segments for block in self._encoded(schema, segment))
        return spool_rows(blocks, len(schema.feature_names), self._scratch)

    def holdout(self, schema: Schema) -> Rows:
        usable = self.snapshot and self.snapshot.survey.holdout_rows
        blocks = map(schema.encode, self.snapshot.holdout(schema)) if self.snapshot and usable else ()
        return spool_rows(blocks, len(schema.feature_names), self._scratch)

    def _own(self, segment: Segment) -> Snapshot:
        if self.snapshot is None or not segment.start <= segment.stop <= self.snapshot.survey.training_rows:
            raise BadMessageError(f"this device has no rows {segment.start} to {segment.stop}")
        return self.snapshot

    def _encoded(self, schema: Schema, segment: Segment) -> Iterator[Rows]:
        if segment.owner == self._owner:
            yield from map(schema.encode, self._own(segment).training(schema, segment.start, segment.stop))
            return
        position = segment.start
        # Parcels from different plans may overlap.
        for held, (offset, size) in sorted(
            self._parcels.get(segment.owner, {}).items(), key=lambda p: p[0].start
        ):
            if (
                self._file
                and held.edition == segment.edition
                and held.start <= position < min(held.stop, segment.stop)
            ):
                self._file.seek(offset)
                rows = schema.encode(unpack(self._file.read(size), schema))
                if len(rows) != held.stop - held.start:
                    raise BadMessageError(
                        f"{segment.owner} sent {len(rows)} rows for {held.stop - held.start}"
                    )
                part = slice(position - held.start, segment.stop - held.start)
                yield Rows(rows.features[part], rows.targets[part])
                position = min(held.stop, segment.stop)
        if position != segment.stop:
            raise BadMessageError(f"row {position} of {segment.owner} has not arrived")
