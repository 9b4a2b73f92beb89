"""Files as people and loggers save them give the cells of the clean file, or say why not."""

import csv
import gzip
import io
import json
import os
import random
from pathlib import Path

import pytest

from fleetfit.common.errors import InputError
from fleetfit.common.tables import delimited, grid, read_table, text
from tests.common.tables.helpers import table_of, values

NAMES = ["time", "temp °C", "power", "room", "y"]
ROWS = [
    [
        f"2024-03-01 10:{at:02}:00",
        round(at * 1.37 - 9, 2),
        900 + at * 37 % 400,
        ["Küche", "hall"][at % 2],
        at % 3,
    ]
    for at in range(30)
]


def written(rows=ROWS, names=NAMES, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows([names, *rows])
    return file.getvalue()


def respelled(spell):
    return [[spell(cell) if isinstance(cell, int | float) else cell for cell in row] for row in ROWS]


CLEAN = written()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
FIRST, SECOND = "".join(LINES[:12]), "".join(LINES[12:])
COMMAS = respelled(lambda number: str(number).replace(".", ","))
FORMS = {
    "clean": CLEAN,
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": written(delimiter=";"),
    "decimal commas": written(COMMAS, delimiter=";"),
    "tabs and decimal commas": written(COMMAS, delimiter="\t"),
    "quoted decimal commas": written(COMMAS),
    "thousands": written(respelled("{:,}".format)),
    "thousands points": written(respelled(lambda n: f"{n:,}".translate({44: ".", 46: ","})), delimiter=";"),
    "exponents": written(respelled("{:.6E}".format)),
    "signs and zeros": written(respelled("{:+09.2f}".format)),
    "padded": written(respelled("{:>9} ".format)),
    "quoted": written(quoting=csv.QUOTE_ALL),
    "spaced and quoted": written(quoting=csv.QUOTE_ALL).replace(",", ", "),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "title": "Boiler room, March\n\n" + CLEAN,
    "padded title": "Boiler room,,,,\nSerial,4711,,,\n,,,,\n" + CLEAN,
    "title with commas": "Boiler room, hall 3, north, line 2, March, all day\n" + CLEAN,
    "title as wide as the table": "Boiler room, hall 3, north, line 2, March\n" + CLEAN,
    "title and units": "Boiler room\n" + HEADER + "[UTC],°C,kW,[name],[class]\n" + FIRST + SECOND,
    "comments": "# logger 2.1\n" + HEADER + FIRST + "# restart\n" + SECOND,
    "commented header": "# " + CLEAN,
    "sep line": "sep=;\n" + written(delimiter=";"),
    "units": HEADER + ",degC,W,,\n" + FIRST + SECOND,
    "units and dashes": HEADER + "-,degC,W,-,-\n" + FIRST + SECOND,
    "repeated header": HEADER + FIRST + HEADER + SECOND,
    "repeated header with a BOM": (HEADER + FIRST).encode("utf-8-sig")
    + (HEADER + SECOND).encode("utf-8-sig"),
    "new order midway": HEADER + FIRST + written([row[::-1] for row in ROWS[12:]], NAMES[::-1]),
    "empty rows": HEADER + "\n" + FIRST + ",,,,\n  \n" + SECOND + ",,,,\n\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "R row numbers": HEADER + "".join(f'"{at}",{line}' for at, line in enumerate(LINES, 140)),
    "pandas index": "," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(LINES)),
    "names in capitals": written(names=[f" {name.upper()} " for name in NAMES]),
    "no final newline": CLEAN[:-1],
    "json lines": "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in ROWS),
}
DAMAGED = {
    "short last line": (CLEAN + "2024-03-01 10:31:00,4.", 32),
    "NUL padding": (CLEAN + "\0" * 3_000_000, 32),
    "NULs after every field": (CLEAN + LINES[0][:-1] + "\0" * 50, 32),
    "power cut midway": (HEADER + FIRST + "2024-03-01 10:1" + "\0" * 99 + HEADER + SECOND, 14),
    "cut inside quotes": (HEADER + FIRST + '"2024-03-01 10\n' + SECOND, 14),
    "total": (CLEAN + "Total,1,2,,\n", 32),
    "cut json": (FORMS["json lines"] + '{"time": "20', 31),
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(text, "_SETTLING_SECONDS", 0)


def assert_clean(table):
    assert values(table, "time") == ["<time>"] * len(ROWS)
    for at, name in enumerate(NAMES[1:], 1):
        assert values(table, name) == [row[at] for row in ROWS]


@pytest.mark.parametrize("piece_bytes", [text.PIECE_BYTES, 512])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_file(tmp_path, monkeypatch, form, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    table = table_of(tmp_path, FORMS[form])
    assert_clean(table)
    assert table.notes == table.problems == []


@pytest.mark.parametrize("form", DAMAGED)
def test_a_damaged_line_is_dropped_and_counted(tmp_path, form):
    content, line = DAMAGED[form]
    table = table_of(tmp_path, content)
    assert_clean(table)
    assert table.notes == [f"{tmp_path / 'log.csv'}: dropped line {line}, which is cut short or not a row"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["µg/m³", "arrêt", "señal baja"]),
        ("cp1252", ["Störung", "außer Betrieb", "geöffnet"]),
        ("cp1252", ["°C", "på", "lukket dør"]),
        ("cp1251", ["Температура", "работает", "остановлен"]),
        ("cp932", ["温度センサー", "運転中です", "停止しました"]),
    ],
)
def test_windows_encodings(tmp_path, encoding, words):
    table = table_of(tmp_path, (f"{words[0]},y\n" + f"1,{words[1]}\n2,{words[2]}\n" * 5).encode(encoding))
    assert table.names == [words[0], "y"]
    assert values(table, "y")[:2] == words[1:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("7777,2,3\n4,5,6\n7,8,9\n", "line 1: it has no header"),
        ("2024-01-01,7777,on\n2024-01-02,5,off\n2024-01-03,6,on\n", "line 1: it has no header"),
        (
            "a,b,y\n7777,5,40,1\n21,7,41,0\n35,1,39,1\n",
            "line 1: the header names 3 columns but the rows have 4",
        ),
        ("6;ALARM;7777,0;IDLE;1,2\n7;OK;231,5;RUN;1,3\n8;OK;229,5;RUN;1,4\n", "line 1: it has no header"),
        ("a,A,y\n1,2,3\n", "line 1: columns 1 and 2 have the same name"),
        ("a\ty\n7777\t0\n1,234\t1\n", "line 3: in column 'a' a mark before three digits"),
        ("a,b,y\n" + "1,2,3\n" * 20 + "7777,2\n" * 9, "line 22: it does not have the header's 3 fields"),
        ("a,y\n1,2\n" + "7" * 2_000_000, "line 3: it is longer than the limit"),
        (",".join(f"c{at}" for at in range(10_001)) + "\n", "10,001 columns, and the limit is 10,000"),
        ('[{"a": 7777}, {"a": 2}]', "one JSON document"),
        (b"PK\x03\x04 a spreadsheet", "it is not text"),
        (gzip.compress(CLEAN.encode())[:-40], "cut short or damaged"),
    ],
    ids=range(13),
)
def test_a_refusal_names_the_file_line_and_cause_but_no_value(tmp_path, content, message):
    with pytest.raises(InputError) as refusal:
        table_of(tmp_path, content)
    assert str(refusal.value).startswith(str(tmp_path / "log.csv"))
    assert message in str(refusal.value)
    assert "7777" not in str(refusal.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("0,1,2,label\n5,3,9,1\n4,4,2,0\n", "1", [3, 4]),
        ("0,1,2,label\n5,3,9,cat\n4,4,2,dog\n", "label", ["cat", "dog"]),
        ("400,410,420,y\n.5,.3,.9,1\n.4,.4,.2,0\n", "410", [0.3, 0.4]),
        ("colour,y\nred,yes\nblue,no\n", "colour", ["red", "blue"]),
        ("a\n1.5\n2\n", "a", [1.5, 2]),
        ("a\n1,5\n2,25\n", "a", [1.5, 2.25]),
        ("a;b\n21,375;1\n22,125;0\n", "a", [21.375, 22.125]),
        ("a,b,y\nERR,ERR,1\n2,3,0\n4,5,1\n6,7,0\n", "y", [1, 0, 1, 0]),
        ("a,b,y\nERR,,ok\n2,3,bad\n4,5,ok\n6,7,ok\n", "y", ["ok", "bad", "ok", "ok"]),
        ("a,b,y\n,,ok\n2,3,bad\n4,5,ok\n6,7,ok\n", "a", [None, 2, 4, 6]),
        ("a,b,y\nslow,down,ok\n2,3,bad\n4,5,ok\n6,7,ok\n", "y", ["ok", "bad", "ok", "ok"]),
        ("Device,boiler\na,y\n1,2\n3,4\n", "y", [2, 4]),
        ("a,y\n1_2,1\n1_3,0\n", "a", ["1_2", "1_3"]),
        ('a,y\n"two\nlines, ""quoted""",1\n5" pipe,0\n', "a", ['two\nlines, "quoted"', '5" pipe']),
        ("a,y\nab\0\0,1\nabcd,0\n", "a", ["ab", "abcd"]),
        ("a,y\n1e999,1\n-0,0\nNA,1\nTRUE,1\n−2,0\n", "a", ["<text>", 0, None, 1, -2]),
        ('{"s": {"t": 1.5, "axes": [1, 2]}}\n{"s": {"t": NaN}, "new": true}\n', "s.axes.1", [2, None]),
        ('{"T": 1}\n{"t": "2"}\n', "t", [1, 2]),
    ],
)
def test_unusual_tables(tmp_path, content, name, expected):
    assert values(table_of(tmp_path, content), name) == expected


def test_a_last_line_waits_while_the_file_is_open_for_writing(tmp_path):
    path = tmp_path / "log.csv"
    with path.open("w") as logger:
        print("a,y\n1,10\n2,2", end="", file=logger, flush=True)
        assert values(read_table([path], tmp_path / "cache"), "y") == [10]
    assert values(read_table([path], tmp_path / "cache"), "y") == [10, 2]


def test_a_pipe_is_read():
    source, sink = os.pipe()
    os.write(sink, CLEAN[:-1].encode())
    os.close(sink)
    with os.fdopen(source, "rb"):
        assert_clean(read_table([Path(f"/dev/fd/{source}")]))


@pytest.mark.parametrize("simdjson", [grid._HAS_SIMDJSON, False])
def test_the_fast_way_agrees_with_the_csv_module(tmp_path, monkeypatch, simdjson):
    monkeypatch.setattr(grid, "_HAS_SIMDJSON", simdjson)
    odd = ["", " ", "NA", "ERR", "-", "007", "+1", ".5", "5.", "1e3", "-0", " 4 ", "1 2", "1-2", "e", "a,b"]
    odd += ["a;b", 'x"y', "2,5", "true", "é", "12:30", "2024-01-02", "1.2.3", "9" * 25, "1e400", "[1]", "a"]
    fast = 0
    for seed in range(150):
        chance = random.Random(seed)
        kinds = [
            lambda chance=chance: chance.randint(-50, 50),
            lambda chance=chance: chance.gauss(0, 1e3),
            lambda chance=chance: chance.choice(["on", "off"]),
            lambda chance=chance: f"2024-01-{chance.randint(1, 28)} 10:00",
        ]
        columns, some = [kinds[1], *chance.choices(kinds, k=3)], chance.sample(odd, 3)
        rows = [
            [chance.choice(some) if at > 3 and chance.random() < 0.05 else kind() for kind in columns]
            for at in range(chance.choice([9, 80]))
        ]
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
        content = written(rows, list("abcd"), delimiter=chance.choice(",;\t"), quoting=quoting)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "read_plain", lambda *_, **__: None)
            expected = table_of(tmp_path, content)
        with monkeypatch.context() as patch:
            patch.setattr(delimited.DelimitedReader, "_line_by_line", lambda *_: iter(()))
            table = table_of(tmp_path, content)
        assert expected.rows == len(rows)
        if table.rows:
            fast += 1
            assert [values(table, name) for name in "abcd"] == [values(expected, name) for name in "abcd"]
            assert [column.labels for column in table.columns] == [
                column.labels for column in expected.columns
            ]
    assert fast > 90
