"""Avro container files as sources."""

import random
import sys
import uuid
from contextlib import suppress
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from slicebeam import DataError, JobError
from tests.support.file_formats import declare, read_split, stored_types, write_avro
from tests.support.results import read_columns

TABLE = pa.table({"id": range(300), "name": ["é", None, ""] * 100})


def write(folder, types, *rows, **options):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    with open(folder / "a", "wb") as file:
        schema = {"type": "record", "name": "Row", "namespace": "shop", "fields": fields}
        fastavro.writer(file, schema, [dict(zip(types, row, strict=True)) for row in rows], **options)


def logical(kind, name, **keys):
    return {"type": kind, "logicalType": name, **keys}


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_a_file_is_split_between_blocks_with_any_codec(tmp_path, codec):
    write_avro(TABLE, tmp_path, codec=codec, sync_interval=300)
    shards, columns = read_split(tmp_path, 300)
    assert shards > 2
    assert columns == TABLE.to_pydict() | {"_row": list(range(300))}


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        (logical("int", "date"), -1, -86_400_000_000),
        (logical("int", "time-millis"), 5, 5_000),
        (logical("long", "time-micros"), 5, 5),
        (["null", logical("long", "timestamp-millis")], 2**50, 2**50 * 1_000),
        (logical("long", "local-timestamp-micros"), -7, -7),
        (logical("long", "timestamp-nanos"), 5_000, 5),
        (logical("long", "of-our-own"), 5, 5),
        (logical("bytes", "decimal", precision=40, scale=2), Decimal("1" * 38 + ".25"), "1" * 38 + ".25"),
        (logical("string", "uuid"), uuid.UUID(int=1), str(uuid.UUID(int=1))),
        ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "B", "B"),
        ({"type": "fixed", "name": "Two", "size": 2}, b"\xff\0", b"\xff\0"),
        (["int", "null", "long"], 2**40, 2**40),
        ("float", 0.5, 0.5),
        ({"type": "array", "items": logical("int", "date")}, [0, 1], [0, 86_400_000_000]),
    ],
)
def test_each_type_gives_its_exact_value(tmp_path, kind, stored, expected):
    write(tmp_path, {"a": kind}, [stored])
    assert read_columns(tmp_path) == {"a": [expected]}


def test_records_are_dotted_columns_also_where_a_type_is_named_again(tmp_path):
    stop = {"type": "record", "name": "Stop", "fields": [{"name": "day", "type": logical("int", "date")}]}
    write(tmp_path, {"start": stop, "end": ["null", "Stop"]}, [{"day": 0}, {"day": 1}], [{"day": 0}, None])
    assert read_columns(tmp_path) == {"start.day": [0, 0], "end.day": [86_400_000_000, None]}


def test_a_type_that_no_output_holds_costs_only_its_own_column(tmp_path):
    write(tmp_path, {"id": "int", "any": ["null", "long", "string"], "next": ["null", "Row"]}, [1, "x", None])
    types = stored_types(tmp_path, "avro")
    assert types["any"] == 'has a union of "long", "string", which no output can hold'
    assert 'nested record "shop.Row"' in types["next"]
    assert read_columns(tmp_path, declare(id={})) == {"id": [1]}
    with pytest.raises(DataError, match='column "any" has a union'):
        read_columns(tmp_path, declare(any={"type": "string", "optional": True}))


def test_rows_that_are_no_records_are_refused(tmp_path):
    with open(tmp_path / "a", "wb") as file:
        fastavro.writer(file, "long", [1])
    with pytest.raises(DataError, match="its rows are not records"):
        read_columns(tmp_path)


def test_a_header_of_any_size_is_told(tmp_path):
    write(tmp_path, {"a": "int"}, [1], metadata={"notes": "x" * 9_000})
    assert read_columns(tmp_path) == {"a": [1]}


def test_a_missing_codec_is_named_with_its_extra(tmp_path, monkeypatch):
    write_avro(TABLE, tmp_path, codec="snappy")
    monkeypatch.setitem(sys.modules, "cramjam", None)
    with pytest.raises(JobError, match=r"(?s)\"snappy\".*pip install 'slicebeam\[avro\]'"):
        read_columns(tmp_path)


def test_a_file_that_is_cut_or_damaged_gives_our_error(tmp_path):
    write_avro(TABLE[:100], tmp_path, "a")
    sound, chance = (tmp_path / "a").read_bytes(), random.Random(0)
    for content in (sound[:-1], sound[:-40], sound + b"\x80", sound[:50]):
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(DataError, match="not a sound Avro file"):
            read_columns(tmp_path)
    for _ in range(200):
        damaged = bytearray(sound)
        damaged[chance.randrange(4, len(sound))] = chance.randrange(256)
        (tmp_path / "a").write_bytes(damaged)
        with suppress(DataError):
            read_columns(tmp_path)
