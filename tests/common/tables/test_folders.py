"""Folders of rotated logs, and the cache that spares parsing them again."""

import errno
import gzip
import os
import tracemalloc

import numpy as np
import pytest

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.tables import Table, blocks, cache, delimited, read_table, text
from tests.common.tables.helpers import fleet, values


def lines(start, stop):
    return "".join(f"{at},{at % 7}.5,{'ab'[at % 2]}\n" for at in range(start, stop))


def log(start, stop):
    return "n,x,y\n" + lines(start, stop)


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 1000)
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def parsed(monkeypatch):
    """The sizes of the pieces that get parsed."""
    sizes, real = [], delimited.read_plain

    def counting(piece, *arguments, **options):
        sizes.append(len(piece))
        return real(piece, *arguments, **options)

    monkeypatch.setattr(delimited, "read_plain", counting)
    return sizes


def cached(logs):
    return read_table([logs], logs.parent / "cache")


def append(path, content):
    with path.open("a") as file:
        file.write(content)


def test_rotated_logs_are_read_oldest_first_and_once(logs):
    (logs / "log.csv.10.gz").write_bytes(gzip.compress(log(0, 5).encode()))
    (logs / "log.csv.2").write_text(log(5, 10))
    (logs / "log.csv.2.gz").write_bytes(b"\x1f\x8b half compressed")
    (logs / "log.csv").write_text("Y;N;extra\na;10;1\nb;11;2\n")
    (logs / "just-rotated.csv").touch()
    (logs / ".hidden.csv").write_text(log(0, 5))
    (logs / "photo.jpg").write_bytes(b"\xff\xd8")
    table = read_table([logs, logs / "log.csv"])
    assert values(table, "n") == list(range(12))
    assert values(table, "extra") == [None] * 10 + [1, 2]
    assert table.problems == []


def test_an_unreadable_file_is_named_beside_the_readable(logs):
    (logs / "good.csv").write_text(log(0, 5))
    (logs / "bad.csv").write_text("1,2\n3,4\n")
    for _ in range(2):
        table = read_table([logs, logs / "absent.csv"], logs.parent / "cache")
        assert table.rows == 5
        assert "absent.csv: No such file" in table.problems[0]
        assert "bad.csv: line 1: it has no header" in table.problems[1]
    assert "d0: " + table.problems[1] in fleet([table])[1].notes


def test_an_empty_folder_is_refused(logs):
    with pytest.raises(InputError, match=r"the folder has no \.csv"):
        read_table([logs])


def test_unchanged_files_are_not_parsed_and_grown_ones_only_at_the_end(logs, parsed):
    (logs / "log.csv").write_text(log(0, 2000))
    first = cached(logs)
    parsed.clear()
    assert cached(logs).rows == 2000
    assert parsed == []
    append(logs / "log.csv", lines(2000, 2010))
    grown = cached(logs)
    assert sum(parsed) < 1200
    assert values(grown, "n") == list(range(2010))
    assert grown.columns == read_table([logs]).columns
    assert values(first, "n") == list(range(2000))


def test_a_table_outlives_rotation_rewriting_and_compaction(logs, monkeypatch):
    monkeypatch.setattr(cache, "_SPARE_BYTES", 0)
    random, tables, end = np.random.default_rng(0), [], 300
    (logs / "log.csv").write_text(log(0, end))
    for _ in range(40):
        start, end = end, end + int(random.integers(1, 300))
        action = random.choice(["grow", "grow", "rotate", "truncate", "edit"])
        if action == "grow":
            append(logs / "log.csv", lines(start, end))
        elif action == "edit":
            (logs / "log.csv").write_text((logs / "log.csv").read_text().replace(".5", ".7", 1))
        else:
            if action == "rotate":
                (logs / "log.csv").replace(logs / "log.csv.1")
            (logs / "log.csv").write_text(log(start, end))
        tables.append((cached(logs), read_table([logs])))
    for table, expected in tables:
        assert all(values(table, name) == values(expected, name) for name in "nxy")
    assert (
        sum(path.stat().st_size for path in (logs.parent / "cache").glob("*.cells"))
        < 40 * tables[-1][0].rows + 60_000
    )


def test_a_full_disk_is_explained_and_spoils_nothing(logs, monkeypatch):
    (logs / "log.csv").write_text(log(0, 500))
    before = cached(logs)
    append(logs / "log.csv", lines(500, 900))
    real = blocks.BlockFile.append

    def fail(file, block):
        real(file, block)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        monkeypatch.context() as patch,
        pytest.raises(FleetfitError, match="No space left on device; make room"),
    ):
        patch.setattr(blocks.BlockFile, "append", fail)
        cached(logs)
    assert values(before, "n") == list(range(500))
    assert values(cached(logs), "n") == list(range(900))


@pytest.mark.parametrize("pattern", ["index", "*.cells"])
def test_a_cache_that_is_cut_short_is_built_again(logs, pattern):
    (logs / "log.csv").write_text(log(0, 500))
    cached(logs)
    os.truncate(next((logs.parent / "cache").glob(pattern)), 50)
    assert values(cached(logs), "n") == list(range(500))


def test_a_flipped_bit_in_the_cache_is_noticed(logs):
    (logs / "log.csv").write_text(log(0, 500))
    cached(logs)
    path = next((logs.parent / "cache").glob("*.cells"))
    path.write_bytes(b"\1" + path.read_bytes()[1:-1] + b"\1")
    with pytest.raises(FleetfitError, match="damaged on disk"):
        cached(logs).column("n")
    assert values(cached(logs), "n") == list(range(500))


def test_memory_does_not_grow_with_the_file(tmp_path):
    peaks = []
    for copies in (20, 100):
        (tmp_path / "log.csv").write_text("n,x,y\n" + lines(0, 10_000) * copies)
        tracemalloc.start()
        table = read_table([tmp_path / "log.csv"], tmp_path / "cache")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert table.rows == 10_000 * copies
    assert peaks[1] < 1.2 * peaks[0]


def test_a_shard_keeps_its_rows_and_the_whole_verdicts_on_disk(logs):
    (logs / "log.csv").write_text(log(0, 500))
    chosen = [3, 4, 90, 91, 200, 333, 499]
    cached(logs).take(chosen).save(logs.parent / "shard")
    shard = Table.open(logs.parent / "shard")
    assert values(shard, "n") == chosen
    assert values(shard, "y") == ["ab"[at % 2] for at in chosen]
    assert fleet([shard])[1].left_out == {"n": "a row counter"}
