"""What the readers of delimited text and of JSON Lines share: the state of a file that is being read."""

from collections.abc import Collection, Sequence

import msgspec

from fleetfit.common.tables.cells import name_key, tidy
from fleetfit.common.tables.columns import Column, Notation, UnreadableError
from fleetfit.common.tables.limits import MAX_COLUMNS


class Progress(msgspec.Struct, array_like=True):
    """All that is needed to go on reading after the pieces that have been read."""

    pieces: int = 0
    checksum: int = 0
    lines: int = 0
    last_filled: int = 0  # the last line that is not empty
    rows: int = 0
    separator: str = ""  # "{" for JSON Lines; empty until it is known
    names: list[str] = []  # the key of each field of a row
    fields: list[int] = []  # the column of each field, or -1
    columns: list[Column] = []
    notation: Notation = msgspec.field(default_factory=Notation)
    damaged: int = 0  # lines that were dropped
    first_damaged: int = 0
    held_back: bool = False  # the last line, because the file is still being written
    blank: int = 0  # rows of separators alone

    def place(self, names: Sequence[str], wanted: Collection[str] | None, line: int) -> list[int]:
        """The column for each name, new if need be; -1 if the name is empty or its key is not wanted."""
        known = {name_key(column.name): at for at, column in enumerate(self.columns)}
        places = []
        for name in names:
            key = name_key(name)
            if key and key not in known and (wanted is None or key in wanted):
                known[key] = len(self.columns)
                self.columns.append(Column(" ".join(tidy(name).split())))
            places.append(known.get(key, -1))
        if len(self.columns) > MAX_COLUMNS:
            raise UnreadableError(f"it has more than the limit of {MAX_COLUMNS:,} columns", line)
        return places

    @property
    def damaged_midway(self) -> bool:
        return self.damaged > 0 and self.first_damaged + self.damaged <= self.last_filled

    def drop(self, line: int) -> None:
        self.damaged += 1
        self.first_damaged = min(self.first_damaged or line, line)
