"""The `json` type: equal values give equal bytes, however they were stored."""

import datetime
import decimal
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam._columns import casting
from slicebeam._columns.types import ValueType
from slicebeam.reader import Reader
from tests.support.jobs import Project


def as_json(column):
    texts, misfits = casting.cast(column, ValueType("json"))
    return [misfits.get(row, text) for row, text in enumerate(texts.to_pylist())]


def random_type(rng, depth):
    shape = rng.choice(["list", "map", "struct"] if depth else ["value"])
    inner = lambda: random_type(rng, rng.randrange(depth))  # noqa: E731
    if shape == "struct":
        return pa.struct({name: inner() for name in rng.sample(["b", "a", 'é"', "B"], rng.randint(1, 3))})
    if shape == "value":
        return rng.choice([pa.int64(), pa.float64(), pa.string(), pa.bool_()])
    return pa.list_(inner()) if shape == "list" else pa.map_(pa.string(), inner())


def random_value(rng, arrow):
    def text():
        return "".join(rng.choices('ab1.0"\\\n\x01é世 ,', k=rng.randrange(5)))

    if rng.random() < 0.1:
        return None
    if pa.types.is_map(arrow):
        return {text(): random_value(rng, arrow.item_type) for _ in range(rng.randrange(4))}
    if pa.types.is_list(arrow):
        return [random_value(rng, arrow.value_type) for _ in range(rng.randrange(4))]
    if pa.types.is_struct(arrow):
        return {field.name: random_value(rng, field.type) for field in arrow}
    return {
        pa.int64(): rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64),
        pa.float64(): rng.choice([rng.random() * 10.0 ** rng.randint(-20, 20), 3.0, -0.0, 1e300]),
        pa.string(): text(),
        pa.bool_(): rng.random() < 0.5,
    }[arrow]


@pytest.mark.parametrize("seed", range(40))
def test_typed_values_and_their_text_give_the_same_bytes_and_parse_back(seed):
    rng = random.Random(seed)
    arrow = random_type(rng, rng.randint(1, 3))
    values = [random_value(rng, arrow) for _ in range(30)]
    typed = as_json(pa.array(values, arrow)[2:])
    assert [text and json.loads(text) for text in typed] == values[2:]
    spelled = [None if value is None else json.dumps(value, indent=seed % 2 or None) for value in values[2:]]
    assert as_json(pa.array(spelled)) == typed


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([[("b", 1), ("a", 2), ("b", 3)]], pa.map_(pa.string(), pa.int8())), '{"a":2,"b":3}'),
        (pa.array([[(2, b"\xff"), (10, b"")]], pa.map_(pa.int32(), pa.binary())), '{"10":"","2":"/w=="}'),
        (pa.array([[0.1, 2.0, None]], pa.list_(pa.float32(), 3)), "[0.1,2,null]"),
        (
            pa.array([{"at": datetime.date(1970, 1, 2), "price": decimal.Decimal("1.50")}]),
            '{"at":86400000000,"price":"1.50"}',
        ),
        (pa.array([["b", "a"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), '["b","a"]'),
        (pa.ListArray.from_arrays([0, 1], pa.array(['{"b": 1, "a": 2}'], pa.json_())), '[{"a":2,"b":1}]'),
        (pa.array(['{"b": 1.0, "a": "1.0", "b": -0.0}']), '{"a":"1.0","b":0}'),
        (
            pa.array(["[123456789012345678901234567890, 0.12345678901234567890123, 1.5000000000000000000]"]),
            "[123456789012345678901234567890,0.12345678901234567890123,1.5]",
        ),
    ],
)
def test_the_canonical_form(column, expected):
    assert as_json(column) == [expected]


def test_what_json_cannot_hold_is_a_misfit_of_its_row_alone():
    assert as_json(pa.array([[[1.0]], [[], [float("nan")]]])) == [
        "[[1]]",
        "holds nan, which JSON cannot hold",
    ]
    good, *bad = as_json(pa.array([b"[ 1 ]", b"{'a': 1}", b"NaN", b'"\xff"', b"[" * 2000]))
    assert good == "[1]" and all("which is not JSON" in cause for cause in bad)


def test_maps_and_declared_structs_are_exported_and_marked_text_stays_a_string(tmp_path):
    project = Project(tmp_path)
    columns = {
        "id": [0, 1],
        "prefs": pa.array([{"b": 1, "a": 2}, None], pa.map_(pa.string(), pa.int8())),
        "user": [{"name": "Zoë", "home": {"zip": 1}}, None],
        "raw": pa.array(['{"b": 1}', "[ ]"], pa.json_()),
    }
    pq.write_table(pa.table(columns), tmp_path / "data")
    project.export()
    assert project.tensors()["prefs"] == [b'{"a":2,"b":1}', b""]
    assert project.tensors()["raw"] == [b'{"b": 1}', b"[ ]"]

    outputs = {"id": None, "user": "json", "user.home": "json", "user.name": None, "raw": "json"}
    manifest = project.set(queries=[{"source": "data", "outputs": outputs}]).export()
    assert (manifest["format_version"], manifest["tensors"]["user"]["type"]) == (2, "json")
    with Reader(project.output) as reader:
        assert reader.get(id=0) == {
            "user": '{"home":{"zip":1},"name":"Zoë"}',
            "user.home": '{"zip":1}',
            "user.name": "Zoë",
            "raw": '{"b":1}',
        }


def test_int96_inside_a_map_is_refused_and_not_exported_as_bytes(tmp_path):
    project = Project(tmp_path)
    seen = pa.array([{"a": datetime.datetime(2024, 5, 1)}], pa.map_(pa.string(), pa.timestamp("ns")))
    pq.write_table(
        pa.table({"id": [0], "seen": seen}), tmp_path / "data", use_deprecated_int96_timestamps=True
    )
    assert "INT96" in project.refused(3)
    assert "INT96" in project.set(
        queries=[{"source": "data", "outputs": {"id": None, "seen": "json"}}]
    ).refused(3)
