"""JSON Lines files as sources."""

import gzip
import json
import random

import pytest

from slicebeam import DataError
from slicebeam.query._formats.jsonl import by_block
from tests.support.file_formats import declare, read_split, stored_types
from tests.support.jobs import Project
from tests.support.results import read_columns

TEXT = '{"id": 1, "name": "Zoë\u2028", "at": {"x": 0.5}}\n{"id": 2, "name": null, "at": {"x": 2}}\n'
COLUMNS = {"id": [1, 2], "name": ["Zoë\u2028", None], "at.x": [0.5, 2.0]}
# Enough for several blocks.
MANY = 6_000


def write(folder, *lines):
    texts = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines]
    (folder / "a").write_bytes(b"\n".join(texts) + b"\n")
    return folder


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        *map(TEXT.encode, ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
        *(
            TEXT.replace("\n", end).encode()
            for end in ["\r\n", "\r", "\n\n", " \t\r\n \n", "\n\ufeff", "\r\r\n"]
        ),
        b"\n\n" + TEXT[:-1].encode(),
        gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")),
        '{"at": {"x": 0.5}, "name": "Zo\\u00eb\u2028", "id": 1}\n  {"at.x": 2, "id": 2}'.encode(),
    ],
    ids=range(15),
)
def test_a_file_as_people_save_it_gives_the_same_columns(tmp_path, saved):
    (tmp_path / "a").write_bytes(saved)
    assert read_columns(tmp_path) == COLUMNS


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (json.dumps([{"a": 1}], indent=2).encode(), "a JSON array"),
        (json.dumps([{"a": 1}]).encode(), "a JSON array"),
        (json.dumps({"a": 1}, indent=2).encode(), "objects that span several lines"),
        (b'{"a": 1,\r\n "b": 2}\r\n', "objects that span several lines"),
        (b'{"a": 1},\n{"a": 2},', "no line holds a JSON object"),
        (TEXT.encode("utf-16")[:-1], "starts as utf-16"),
        (gzip.compress(TEXT.encode())[:-9], "cut short or damaged"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_json_lines_is_named_for_what_it_is(tmp_path, saved, cause):
    (tmp_path / "a").write_bytes(saved)
    with pytest.raises(DataError, match=cause):
        read_columns(tmp_path)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"n": 1', "the text is not JSON"),
        (b'{"n": 1}{"n": 2}', "the text is not JSON (Extra data at character 9)"),
        (b"null", "there is null, and not an object"),
        (b'{"other": "\xe9"}', "the text is not UTF-8"),
        (b'{"s": "\\ud800"}', "the text is not UTF-8"),
        (b'{"x": 1e999}', "the JSON cannot be read (1e999 is too large"),
        ({"n": "7"}, 'column "n" holds "7", which int64 cannot hold'),
        ({"n": 1.5}, 'column "n" holds 1.5, which int64 cannot hold exactly'),
        ({"n": True}, 'column "n" holds true'),
        ({"n": 2**63}, f'column "n" holds {2**63}'),
        ({"n": -(2**63) - 1}, f'column "n" holds {-(2**63) - 1}'),
        ({"x": 2**53 + 1}, f'column "x" holds {2**53 + 1}, which double cannot hold exactly'),
        ({"x": 10**30 + 1}, f'column "x" holds {10**30 + 1}'),
        ({"f": 2**24 + 1}, 'column "f" holds 16777217, which float cannot hold exactly'),
        ({"f": 1e39}, 'column "f" holds 1e+39'),
        ({"s": {}}, 'column "s" holds an object'),
        ({"v": [0.5, 2**53 + 1]}, f'column "v" holds {2**53 + 1}'),
        ({"v": 1}, 'column "v" holds 1, which is not a list'),
        ({"o": 5}, 'column "o.k" lies in "o", which is 5'),
        ({"o": {"k": 1}, "o.k": 2}, 'column "o.k" stands twice'),
    ],
)
def test_a_bad_line_is_a_reject_that_names_it_and_its_neighbours_stay(tmp_path, bad, cause):
    good, rejects = {"n": 1, "x": 1e300, "f": 2.5e9, "s": "a", "v": [1, 2], "o": {"k": 3}}, []
    declared = declare(n="int64", x="double", f="float", s="string", v="double", o__k="int32")
    columns = read_columns(write(tmp_path, good, b"", bad, good), declared, rejects.append, implicit=["_row"])
    assert (columns["_row"], columns["x"]) == ([0, 2], [1e300] * 2)
    [reject] = rejects
    assert reject.place.row == 1
    assert reject.reason.startswith(f"on line 3, {cause}")


def test_types_come_from_every_line_and_never_by_chance(tmp_path):
    usual = {
        "day": "2024-05-01",
        "late": 1,
        "big": 1,
        "huge": 1,
        "mixed": 1,
        "v": [None, 1],
        "none": None,
        "e": [],
    }
    last = {"late": 0.5, "big": 2**64 - 1, "huge": 2**64, "mixed": "n/a", "new": True}
    assert stored_types(write(tmp_path, *[usual] * MANY, last), "jsonl") == {
        "day": "string",
        "late": "double",
        "big": "uint64",
        "huge": "string",
        "mixed": "int64",
        "v": "int64[2]",
        "none": "holds only nulls, of no type",
        "e": "holds only empty lists, of no type",
        "new": "bool",
    }
    columns = read_columns(tmp_path, declare(big={}, huge={}, new="bool"))
    assert [column[-2:] for column in columns.values()] == [[1, 2**64 - 1], ["1", str(2**64)], [None, True]]


def test_a_key_that_no_line_has_is_a_mistake_unless_optional(tmp_path):
    write(tmp_path, {"name": "a"})
    with pytest.raises(DataError, match='Did you mean "name"'):
        read_columns(tmp_path, declare(nam="string"))
    assert read_columns(tmp_path, declare(nam={"type": "string", "optional": True})) == {"nam": [None]}


def test_a_split_file_numbers_its_rows_and_lines_as_a_whole_one(tmp_path):
    lines, rejects = [one for row in range(MANY) for one in ({"id": row, "pad": "x" * 99}, b"\r")], []
    write(tmp_path, b'\xef\xbb\xbf{"id": -1}', *lines, b"{", {"id": 5})
    shards, columns = read_split(tmp_path, 1_000, declare(id="int64"), rejects.append)
    assert shards > 2
    assert columns == {"id": [*range(-1, MANY), 5], "_row": [*range(MANY + 1), MANY + 2]}
    assert [(one.place.row, one.reason[:14]) for one in rejects] == [(MANY + 1, "on line 12,002")]


@pytest.mark.parametrize("seed", range(4))
def test_arrow_and_the_reader_by_line_agree(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    pools = {
        "whole": [1.0, 2, -3e3, None],
        "time": ["1970-01-01T00:00:01Z", "1970-01-01T02:00:00+01:00", None],
        "digits": [7, -(2**63), None],
        "real": [0.1, 2**53, 2**53 + 1, 1e308, 5e-324, float("inf"), chance.random(), None],
        "pair": [[1, 2], [None, 1], [], None],
        "o": [{"k": True}, {}, None],
    }
    rows = [
        {key: chance.choice(pool) for key, pool in pools.items() if chance.random() < 0.9}
        for _ in range(2_000)
    ]
    write(tmp_path, *rows)
    pair = {"type": "int32", "width": 2}
    declared = declare(whole="int32", time="int64", digits="string", real="double", pair=pair, o__k="bool")

    def read():
        rejects = []
        return read_columns(tmp_path, declared, rejects.append), sorted(map(str, rejects))

    parse, parsed = by_block.parse_block, []
    monkeypatch.setattr(by_block, "parse_block", lambda *a, **k: parsed.append(parse(*a, **k)) or parsed[-1])
    with_arrow = read()
    assert parsed[-1] is not None
    assert set(with_arrow[0]["time"]) == {1_000_000, 3_600_000_000, None}
    monkeypatch.setattr(by_block, "parse_block", lambda *_, **__: None)
    assert read() == with_arrow


def test_a_time_that_is_also_wanted_as_text_never_becomes_digits(tmp_path):
    declared = declare(at="int64", text={"column": "at", "type": "string"})
    with pytest.raises(DataError, match='holds "2024-05-01", which int64 cannot hold'):
        read_columns(write(tmp_path, {"at": "2024-05-01"}), declared)


def test_a_json_column_takes_any_value_and_rounds_no_integer(tmp_path):
    write(
        tmp_path,
        {"a": {"z": 2**70 + 1, "b": [1.5, None]}},
        {"a": "text"},
        {"a": 1},
        {"a": None},
        {"a": [float("nan")]},
    )
    rejects = []
    found = read_columns(tmp_path, declare(a="json"), rejects.append)["a"]
    assert found == [f'{{"b":[1.5,null],"z":{2**70 + 1}}}', '"text"', "1", None]
    assert [one.place.row for one in rejects] == [4]


def test_a_snapshot_takes_no_bad_line_for_a_removal(tmp_path):
    project = Project(tmp_path, queries=[{"source": "a"}], snapshot=True, max_rejected=2)
    write(tmp_path, *({"id": row, "x": row} for row in range(4)))
    project.export()
    cells = project.cells()
    write(tmp_path, {"id": 0, "x": 0}, {"id": 1, "x": "n/a"}, b'{"id": 2, "x', {"id": 3, "x": 3})
    manifest = project.export()
    assert (manifest["rows_unchanged"], manifest["rows_removed"], project.cells()) == (2, 0, cells)
