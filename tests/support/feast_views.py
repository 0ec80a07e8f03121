"""Three feature views with every type that Feast and Slicebeam share, and the cells that Feast makes of them."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

VECTORS = Path(__file__).parents[1] / "feast_store" / "vectors.json"
NO_TIME = "4080808080808080808001"
_NOON = datetime(2025, 6, 15, 12, tzinfo=UTC)
_TIME, _NAN, _INF = pa.timestamp("us", "UTC"), float("nan"), float("inf")
_BEFORE_1970 = datetime(1969, 12, 31, 23, 59, 58, 500_000, tzinfo=UTC)
# By Feast's type: Slicebeam's, Arrow's, and three values.
_SCALARS = {
    "Int32": ("int32", pa.int32(), [0, -(2**31), 2**31 - 1]),
    "Int64": ("int64", pa.int64(), [0, -1, 2**53]),
    "Float32": ("float", pa.float32(), [-0.0, _NAN, 0.1]),
    "Float64": ("double", pa.float64(), [0.0, _NAN, -_INF]),
    "Bool": ("bool", pa.bool_(), [False, True, True]),
    "String": ("string", pa.string(), ["", "Zoë", "long " * 30]),
    "Bytes": ("bytes", pa.binary(), [b"", b"\x0a\x00\xff", b"\x0a" * 130]),
    "UnixTimestamp": ("int64", _TIME, [datetime.fromtimestamp(0, UTC), _BEFORE_1970, _NOON]),
}


def _times(*micros):
    return pa.array([_NOON + timedelta(microseconds=one) for one in micros], _TIME)


def _stats():
    """The last row is an older one of the first entity."""
    yield "user_id", "Int64", "int64", pa.array([1001, -1, 2**63 - 1, 0, 1001])
    yield "at", None, "int64", _times(1, 0, 120_000, 0, 0)
    for feast_type, (name, arrow, values) in _SCALARS.items():
        yield feast_type.lower(), feast_type, name, pa.array([*values, None, values[2]], arrow)
        lists = pa.array([values, [], values[1:2], None, []], pa.list_(arrow))
        yield f"{feast_type.lower()}_list", f"Array({feast_type})", {"type": name, "list": True}, lists
    yield "wide", "Int64", "int64", pa.array([2**63 - 1, -(2**63), 127, 128, 0])
    vectors = pa.array([[1, 2], [0.5, -1], [0, 0], [3, 4], [9, 9]], pa.list_(pa.float32()))
    yield "vector", "Array(Float32)", {"type": "float", "width": 2}, vectors
    yield "prefs", "Json", "json", pa.array(['{"a":[1,"é"]}', "[]", "7", None, "{}"])


def _visits():
    yield "shop", "String", "string", pa.array(["Zoë", "", "a name of more than two blocks of the hash"])
    yield "customer", "Int32", "int32", pa.array([-7, 0, 2**31 - 1], pa.int32())
    yield "at", None, "int64", _times(0, 0, 0)
    yield "count", "Int64", "int64", pa.array([1, 2, 3])


def _days():
    yield "token", "Bytes", "bytes", pa.array([b"\xff\x00", b"a"])
    yield "day", "UnixTimestamp", "int64", _times(0, 86_400_000_000)
    yield "at", None, "int64", _times(0, 0)
    yield "count", "Int64", "int64", pa.array([4, 5])


class View:
    def __init__(self, name, columns):
        columns = list(columns)
        self.name, self.table = name, pa.table({one[0]: one[3] for one in columns})
        self.feast_types = {one[0]: one[1] for one in columns if one[1]}
        self.outputs = {one[0]: one[2] for one in columns}
        names = list(self.outputs)
        self.entities, self.features = names[: names.index("at")], names[names.index("at") + 1 :]

    def keys(self, key_version):
        times = [name for name, kind in self.feast_types.items() if "UnixTimestamp" in kind]
        keys = {"view": self.name, "entities": self.entities, "event_time": "at", "timestamps": times}
        return keys | {"key_version": key_version}


VIEWS = [View("stats", _stats()), View("visits", _visits()), View("days", _days())]


def plain(cell):
    """Feast stores a null timestamp as the least int64, and reads that as it reads our empty cell."""
    return "" if cell == NO_TIME else cell


def as_vectors(cells):
    """From `read_cells`: the newest values in hexadecimal, by key and cell."""
    rows = {}
    for (key, family, qualifier), versions in sorted(cells.items()):
        rows.setdefault(key.decode(), {})[f"{family}:{qualifier.decode()}"] = plain(versions[0][1].hex())
    return rows


def stored_vectors(view, key_version):
    """What Feast 0.69 wrote. Each row has its key in both versions."""
    rows = json.loads(VECTORS.read_text())[view.name]
    return {
        row[f"v{key_version}"]: {name: plain(cell) for name, cell in row["cells"].items()} for row in rows
    }
