"""One table from files and folders of rotated logs."""

import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.tables.blocks import Block
from fleetfit.common.tables.cache import Cache
from fleetfit.common.tables.cells import name_key
from fleetfit.common.tables.columns import Column, UnreadableError
from fleetfit.common.tables.limits import MAX_COLUMNS, MAX_FILES
from fleetfit.common.tables.parsing import Progress
from fleetfit.common.tables.reader import FileReader, damage_note
from fleetfit.common.tables.table import Part, Table

_LOG_NAME = re.compile(
    r".*\.(csv|tsv|tab|txt|dat|log|jsonl|ndjson|json)([._-]\d[\d._T-]*)?(\.gz)?", re.I | re.S
)
_LISTED = 10
_ONE_AT_A_TIME = threading.Lock()

# A file's name, its columns, and the size and source of each block.
_Parsed = tuple[str, Progress, list[tuple[int, Callable[[], Block]]]]


def read_table(paths: Sequence[Path], cache: Path | None = None) -> Table:
    """With a `cache` folder the cells stay on disk, and only what is new is parsed."""
    problems: list[str] = []
    files = _list_files(paths, problems)
    if cache is None:
        parsed = list(_read_into_memory(files, problems))
    else:
        with _ONE_AT_A_TIME:
            parsed = _read_through(cache, files, problems)
    if not any(progress.columns for _, progress, _ in parsed):
        if not problems:
            raise InputError(f"{', '.join(map(_shown, paths))}: it is empty")
        more = f" ({len(problems) - 1:,} more cannot be read)" if len(problems) > 1 else ""
        raise InputError(problems[0] + more)
    return _join(parsed, problems)


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _list_files(paths: Sequence[Path], problems: list[str]) -> list[tuple[Path, os.stat_result]]:
    files: dict[tuple[int, int], tuple[Path, os.stat_result]] = {}
    for path in paths:
        found = sorted(_walk(path, problems), key=_oldest_first) if path.is_dir() else [path]
        if not found:
            problems.append(f"{_shown(path)}: the folder has no .csv, .tsv, .txt, .log or .jsonl file")
        for file in found:
            try:
                status = file.stat()
            except OSError as error:
                problems.append(f"{_shown(file)}: {error.strerror}")
                continue
            if file is path or stat.S_ISREG(status.st_mode):
                files.setdefault((status.st_dev, status.st_ino), (file, status))
    return list(files.values())


def _walk(folder: Path, problems: list[str]) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: problems.append(f"{_shown(Path(error.filename))}: {error.strerror}")
    ):
        folders[:] = [name for name in folders if not name.startswith((".", "lost+found"))]
        present = set(names)
        for name in names:
            being_compressed = name.endswith(".gz") and name[:-3] in present
            if _LOG_NAME.fullmatch(name) and not name.startswith((".", "~")) and not being_compressed:
                if (count := count + 1) > MAX_FILES:
                    raise InputError(f"{_shown(folder)} has more than the limit of {MAX_FILES:,} files")
                yield Path(parent, name)


def _oldest_first(path: Path) -> tuple[list[str], int]:
    """log-9.csv before log-10.csv, and log.csv.2 before log.csv.1 before log.csv-20240101 before log.csv."""
    rotated = re.fullmatch(
        r"(.*\.[a-z]+)(?:\.(\d{1,4})|[._-](\d[\d._T-]*?))?(\.gz)?", str(path).removesuffix(".gz"), re.I | re.S
    )
    base, number, date = rotated.groups("")[:3] if rotated else (str(path), "", "")
    words = [word.zfill(20) if word.isdigit() else word for word in re.split(r"(\d+)", base)]
    return [*words, date or "~"], -int(number) if number else 1


def _read_into_memory(files: list[tuple[Path, os.stat_result]], problems: list[str]) -> Iterator[_Parsed]:
    for path, _ in files:
        reader = FileReader(path)
        try:
            blocks = [Block.of(cells) for cells in reader.blocks()]
        except UnreadableError as error:
            problems.append(f"{_shown(path)}: {error}")
        else:
            yield _shown(path), reader.progress, [(block.rows, partial(_same, block)) for block in blocks]


def _same(block: Block) -> Block:
    return block


def _read_through(
    folder: Path, files: list[tuple[Path, os.stat_result]], problems: list[str]
) -> list[_Parsed]:
    cache = None
    try:
        cache = Cache(folder)
        entries = [(_shown(path), cache.read(path, status)) for path, status in files]
        cache.commit()
    except OSError as error:
        if cache:
            cache.roll_back()
        cause = f"cannot keep the parsed rows in {folder}: {error.strerror}"
        raise FleetfitError(f"{cause}; make room, or choose another --state folder") from None
    problems += [f"{name}: {entry.problem}" for name, entry in entries if entry.problem]
    return [
        (name, entry.progress, [(extent.rows, partial(cache.file.load, extent)) for extent in entry.extents])
        for name, entry in entries
    ]


def _join(parsed: list[_Parsed], problems: list[str]) -> Table:
    columns: dict[str, Column] = {}
    keys = [[name_key(column.name) for column in progress.columns] for _, progress, _ in parsed]
    for own, (name, progress, _) in zip(keys, parsed, strict=True):
        for key, column in zip(own, progress.columns, strict=True):
            columns.setdefault(key, Column(column.name)).absorb(column)
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name}: with it the files have more than the limit of {MAX_COLUMNS:,} columns")
    parts = []
    for own, (_, _, blocks) in zip(keys, parsed, strict=True):
        place = {key: at for at, key in enumerate(own)}
        places = np.array([place.get(key, -1) for key in columns])
        parts += [Part(rows, load, places) for rows, load in blocks]
    notes = [f"{name}: {note}" for name, progress, _ in parsed if (note := damage_note(progress))]
    return Table(list(columns.values()), parts, _few(problems, "cannot be read"), _few(notes, "lost lines"))


def _few(texts: list[str], fate: str) -> list[str]:
    more = len(texts) - _LISTED
    return [*texts[:_LISTED], f"{more:,} more files {fate}"] if more > 1 else texts
