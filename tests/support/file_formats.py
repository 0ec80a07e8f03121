"""Writes a table as Arrow, JSON Lines and Avro, each with its own library, and reads such files back."""

import json

import fastavro
import pyarrow as pa

from slicebeam._columns.batch import refuse
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._interface.file_format import OpenRequest
from slicebeam.query._interface.source import Declared, Span
from slicebeam.query._sources.opening import open_format, open_source

_AVRO_TYPES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    **dict.fromkeys([pa.string(), pa.large_string()], "string"),
    **dict.fromkeys([pa.binary(), pa.large_binary()], "bytes"),
    pa.date32(): {"type": "int", "logicalType": "date"},
}


def write_arrow(table, folder, rows_per_batch=10_000, new=pa.ipc.new_file, name="rows.arrow", **options):
    folder.mkdir(parents=True, exist_ok=True)
    with new(str(folder / name), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_per_batch)
    return {"source": str(folder / name)}


def write_jsonl(table, folder):
    """Times are written as ISO text, and so need the type int64 to become microseconds."""
    folder.mkdir(parents=True, exist_ok=True)
    encode = json.JSONEncoder(default=lambda time: time.isoformat(), separators=(",", ":")).encode
    with open(folder / "rows.jsonl", "w") as file:
        for batch in table.to_batches(10_000):
            file.writelines(encode(row) + "\n" for row in batch.to_pylist(maps_as_pydicts="strict"))
    return {"source": str(folder / "rows.jsonl")}


def write_avro(table, folder, name="rows.avro", **options):
    folder.mkdir(parents=True, exist_ok=True)
    rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist(maps_as_pydicts="strict"))
    with open(folder / name, "wb") as file:
        fastavro.writer(file, _avro_type(pa.struct(table.schema), "row"), rows, **options)
    return {"source": str(folder / name)}


def _avro_type(arrow, name):
    if pa.types.is_struct(arrow):
        fields = [
            {"name": one.name, "type": ["null", _avro_type(one.type, f"{name}_{one.name}")]} for one in arrow
        ]
        return {"type": "record", "name": name, "fields": fields}
    if pa.types.is_map(arrow):
        return {"type": "map", "values": ["null", _avro_type(arrow.item_type, name)]}
    if pa.types.is_nested(arrow):
        return {"type": "array", "items": ["null", _avro_type(arrow.value_type, name)]}
    if pa.types.is_timestamp(arrow):
        return {"type": "long", "logicalType": f"{'' if arrow.tz else 'local-'}timestamp-micros"}
    return _AVRO_TYPES[arrow]


def declare(**types):
    """Each is a type's name, or the keywords of a `Declared`. Two underscores in a name stand for a dot."""
    keys = {
        name.replace("__", "."): {"type": one} if isinstance(one, str) else one for name, one in types.items()
    }
    return [Declared(name, **{"column": name, **one}) for name, one in keys.items()]


def stored_types(path, format):
    """As `init` finds them. An unusable column has its reason."""
    columns = open_format(format, OpenRequest(list_inputs(str(path)), None, thorough=True))[1]
    return {name: getattr(kind, "reason", str(kind)) for name, kind in columns.items()}


def read_split(path, shard_bytes, declared=None, on_reject=refuse):
    """The number of shards, and the columns with `_row`. Shards are read last to first, as workers might."""
    files = list_inputs(str(path))
    source = open_source(files, declared, aligned=True, implicit=["_row"])
    shards = source.split((Span(files[0]),), shard_bytes)
    parts = [[pa.table(dict(one.columns)) for one in source.read(shard, on_reject)] for shard in shards[::-1]]
    return len(shards), pa.concat_tables(table for part in parts[::-1] for table in part).to_pydict()
