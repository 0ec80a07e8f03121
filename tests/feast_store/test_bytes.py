"""Feast's keys and cells, against fixed vectors and the plain way."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam import DataError
from slicebeam._columns import byte_strings
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.feast.entity_key import EntityKey
from slicebeam.bigtable._layout.feast.event_time import FIRST_TIME, ISO_TIME, LAST_TIME, EventTimeFormat
from slicebeam.bigtable._layout.feast.murmur import murmur3_of_rows
from slicebeam.bigtable._layout.feast.values import TIMESTAMP, VALUE, FeatureFormat
from slicebeam.reader import Reader
from tests.support.feast_views import NO_TIME, VIEWS, as_vectors, stored_vectors
from tests.support.jobs import Project


def as_read(view, name):
    """What the Reader should give: times in microseconds, a feature's cut to seconds, and null for NaN."""

    def plain(value, is_top=True):
        if isinstance(value, list):
            return [plain(one, False) for one in value]
        if isinstance(value, datetime):
            micros = (value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
            return micros if name == "at" else micros // 10**6 * 10**6
        return None if is_top and value != value else value

    return [plain(value) for value in view.table[name].to_pylist()[:4]]


@pytest.mark.parametrize("key_version", [2, 3])
@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.name)
def test_the_cells_are_those_that_feast_wrote_and_are_read_back(tmp_path, view, key_version):
    pq.write_table(view.table, tmp_path / "a.parquet")
    queries = [{"source": "a.parquet", "outputs": view.outputs}]
    project = Project(tmp_path, queries=queries, rows=[{"feast": view.keys(key_version)}])
    assert project.export()["warnings"] == []
    assert as_vectors(project.versions()) == stored_vectors(view, key_version)

    with Reader(project.output) as reader:
        rows = reader.get_many({name: as_read(view, name) for name in view.entities})
    for name in view.outputs:
        assert repr(rows[name].to_pylist()) == repr(as_read(view, name)), name


def test_the_hash_is_mmh3s_at_every_length():
    """The digest is that of `mmh3.hash_bytes(data[n : 2 * n])`, joined for each n below 100."""
    data = bytes(range(255, 0, -1))
    column = byte_strings.from_list([b"skipped", *(data[size : 2 * size] for size in range(100))])[1:]
    digest = murmur3_of_rows(byte_strings.from_list([murmur3_of_rows(column).tobytes()]))
    assert digest.tobytes().hex() == "28c8fe32aa37eff557ab320208b28496"


def test_a_null_timestamp_is_written_empty_and_read_in_feasts_form_too():
    format = FeatureFormat(ValueType("int64"), TIMESTAMP)
    assert format.encode(pa.nulls(1, pa.int64())).to_pylist() == [b""]
    assert format.decode(byte_strings.from_list([bytes.fromhex(NO_TIME)])).to_pylist() == [None]


def test_a_null_entity_has_no_key():
    key = EntityKey("v", ("customer", "shop"), 3, frozenset())
    columns = {
        "shop": pa.array(["Zoë", None, "a"], pa.large_string()),
        "customer": pa.array([-7, 1, None], pa.int32()),
    }
    assert key.render(columns).to_pylist() == [b"48c055910b1b07064391a02945bf5c4b#v", None, None]


def test_event_times_are_written_as_python_writes_them():
    micros = [
        FIRST_TIME,
        LAST_TIME,
        -1,
        0,
        *np.random.default_rng(0).integers(FIRST_TIME, LAST_TIME, 200).tolist(),
    ]
    format, start = EventTimeFormat(ValueType("int64"), ISO_TIME), datetime.fromtimestamp(0, UTC)
    cells = format.encode(pa.array(micros))
    assert cells.to_pylist() == [(start + timedelta(microseconds=one)).isoformat().encode() for one in micros]
    assert format.decode(cells).to_pylist() == micros
    assert format.decode(byte_strings.from_list([b"1970-01-01T01:00:00.000001999+01:00"])).to_pylist() == [1]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (ValueType("int32", 2), [[1, -2], None, [300, 4]]),
        (ValueType("string", 2), [["", "\n"], None, ["a" * 20_000, "b"]]),
        (ValueType("bool", is_list=True), [[True], [], None, [False] * 200, []]),
        (ValueType("bytes", is_list=True), [None, [], []]),
        (ValueType("double"), [None, None]),
    ],
    ids=str,
)
def test_any_part_of_a_column_is_read_back(kind, values):
    format, column = FeatureFormat(kind, VALUE), pa.array(values, kind.arrow)
    for start in range(len(values) + 1):
        cells = format.encode(column[start:])
        assert cells.to_pylist() == format.encode(column)[start:].to_pylist() and not cells.null_count
        assert format.decode(cells).to_pylist() == values[start:]


@pytest.mark.parametrize(
    ("kind", "encoding", "cells"),
    [
        (ValueType("int64"), VALUE, ["1801"]),
        (ValueType("int64"), VALUE, ["2081", "200101"]),
        (ValueType("int64"), VALUE, ["20"]),
        (ValueType("int64"), TIMESTAMP, ["40ffffffffffffffff7f"]),
        (ValueType("float"), VALUE, ["35000000", "350000000000"]),
        (ValueType("string"), VALUE, ["1201ff"]),
        (ValueType("string"), VALUE, ["12"]),
        (ValueType("string"), VALUE, ["12ffffffffff"]),
        (ValueType("string", is_list=True), VALUE, ["62030a0361", "62020a00"]),
        (ValueType("int64", 2), VALUE, ["72030a0101"]),
    ],
)
def test_a_cell_of_another_type_or_a_damaged_one_is_refused(kind, encoding, cells):
    with pytest.raises(DataError, match="a cell does not hold"):
        FeatureFormat(kind, encoding).decode(byte_strings.from_list(list(map(bytes.fromhex, cells))))
