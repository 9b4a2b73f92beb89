import json

import pytest

from fleetfit.common.connection import Connection, Tls
from fleetfit.common.errors import InputError
from fleetfit.common.join_file import encode_join_file, read_join_file
from fleetfit.common.topics import Topics

JOINED = Connection("10.0.0.5", 8883, "pi-1", "secret", Topics("a/b"), Tls("pem"), ("gw", "gw.local"), True)


def changed(**fields):
    return json.dumps(json.loads(encode_join_file(JOINED)) | fields).encode()


def test_it_survives_a_windows_editor(tmp_path):
    path = tmp_path / "pi-1.json"
    path.write_text(encode_join_file(JOINED).decode(), encoding="utf-8-sig", newline="\r\n")
    assert read_join_file(path) == JOINED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a join file"),
        (b"\xff\xfe\x00", "not a join file"),
        (encode_join_file(JOINED)[:-20], "not a join file"),
        (changed(hosts=[]), "not a join file"),
        (changed(port=0), "not a join file"),
        (changed(tls=None), "no CA"),
        (changed(tls={}), "no CA"),
        (changed(prefix="a/#"), "not a usable topic prefix"),
        (b'{"version": 2}', "newer fleetfit"),
    ],
)
def test_anything_else_is_refused_without_showing_the_password(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message) as refused:
        read_join_file(tmp_path / "file")
    assert "secret" not in str(refused.value)
