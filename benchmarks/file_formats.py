"""Arrow, JSON Lines, Avro, npy and safetensors: CPU against each library's own read, and memory as rows grow."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
import safetensors.numpy

from benchmarks import data
from benchmarks.harness import Bench, Comparison, measure_with_memory, require
from benchmarks.reading import cpu_ms, exhaust, read_shards
from slicebeam._base.sizes import BATCH_ROWS
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._interface.source import Declared
from slicebeam.query._sources.opening import open_source

_WIDTH = 64
_AVRO_TYPES = {"int64": "long", "bool": "boolean"}


class Case(NamedTuple):
    noun: str
    rows: int
    table: Callable[[int], pa.Table]
    # It writes the table so many times over.
    write: Callable[[Path, pa.Table, int], None]
    peer: str
    read: Callable[[Path, pa.Schema], Iterator[Any]]


def run(bench: Bench) -> Iterator[Comparison]:
    path = bench.folder / "rows"
    for case in _CASES:
        table = case.table(bench.size(case.rows))
        types = {field.name: _type_name(field.type) for field in table.schema}
        case.write(path, table, 1)
        found = pa.concat_tables(map(pa.table, read_source(path, types))).cast(table.schema)
        require(found.equals(table), f"{case.noun} was read wrongly.")
        require(sum(map(len, case.read(path, table.schema))) == len(table), f"{case.peer} lost rows.")
        readers = [partial(read_source, path, types), partial(case.read, path, table.schema)]
        work = f"Reading {len(table):,} rows of {case.noun}"
        yield Comparison(work, case.peer, "CPU ms", *cpu_ms(bench, readers), at_most=1.5)

        command = [sys.executable, "-m", __name__, path, orjson.dumps(types).decode()]
        small = measure_with_memory(command)[1]
        case.write(path, table, 10)
        work = f"Memory for {10 * len(table):,} rows of {case.noun}"
        yield Comparison(
            work, "a tenth of the rows", "MiB", measure_with_memory(command)[1], small, at_most=1.2
        )


def read_source(path: Path, types: Mapping[str, str]) -> Iterator[dict[str, pa.Array]]:
    """As a job does: lists the files, tells their format, and reads them."""
    files = list_inputs(str(path))
    source = open_source(files, [Declared(name, name, kind) for name, kind in types.items()], aligned=True)
    return read_shards(source, files)


def _type_name(arrow: pa.DataType) -> str:
    return str(getattr(arrow, "value_type", arrow))


def _embeddings(rows: int) -> pa.Table:
    return pa.table({"values": data.embeddings(rows, _WIDTH)["embedding"]})


def _matrix(table: pa.Table, times: int) -> np.ndarray:
    return np.tile(table["values"].chunk(0).values.to_numpy(), times).reshape(-1, _WIDTH)


def _write_arrow(path: Path, table: pa.Table, times: int, compression: str | None = None) -> None:
    with pa.ipc.new_file(
        str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(pa.concat_tables([table] * times), 1 << 16)


def _read_arrow(path: Path, _: pa.Schema) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(pa.OSFile(str(path)), options=pa.ipc.IpcReadOptions(use_threads=False))
    return map(reader.get_batch, range(reader.num_record_batches))


def _write_jsonl(path: Path, table: pa.Table, times: int) -> None:
    text = b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in table.to_pylist())
    with path.open("wb") as file:
        file.writelines([text] * times)


def _read_jsonl(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    options = pyarrow.json.ReadOptions(use_threads=False), pyarrow.json.ParseOptions(explicit_schema=schema)
    return iter(pyarrow.json.open_json(path, *options))


def _write_avro(path: Path, table: pa.Table, times: int) -> None:
    names = {field.name: _type_name(field.type) for field in table.schema}
    fields = [{"name": name, "type": _AVRO_TYPES.get(kind, kind)} for name, kind in names.items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Trip", "fields": fields}, table.to_pylist() * times)


def _read_avro(path: Path, _: pa.Schema) -> Iterator[list[Any]]:
    with path.open("rb") as file:
        yield from map(list, fastavro.block_reader(file))


def _write_npy(path: Path, table: pa.Table, times: int) -> None:
    with path.open("wb") as file:
        np.save(file, _matrix(table, times))


def _write_safetensors(path: Path, table: pa.Table, times: int) -> None:
    safetensors.numpy.save_file({"values": _matrix(table, times)}, path)


def _read_safetensors(path: Path, _: pa.Schema) -> Iterator[np.ndarray]:
    with safetensors.safe_open(path, "numpy") as file:
        rows = (values := file.get_slice("values")).get_shape()[0]
        yield from (values[start : min(start + BATCH_ROWS, rows)] for start in range(0, rows, BATCH_ROWS))


_CASES = [
    Case("Arrow", 1_000_000, data.trips, _write_arrow, "pyarrow's reader", _read_arrow),
    Case(
        "Arrow with LZ4",
        1_000_000,
        data.trips,
        partial(_write_arrow, compression="lz4"),
        "pyarrow's reader",
        _read_arrow,
    ),
    Case("JSON Lines", 500_000, data.trips, _write_jsonl, "pyarrow's reader", _read_jsonl),
    Case("Avro", 200_000, data.trips, _write_avro, "fastavro's reader", _read_avro),
    Case("npy", 250_000, _embeddings, _write_npy, "`np.load`", lambda path, _: iter([np.load(path)])),
    Case("safetensors", 250_000, _embeddings, _write_safetensors, "its library's slices", _read_safetensors),
]

if __name__ == "__main__":
    exhaust(partial(read_source, Path(sys.argv[1]), orjson.loads(sys.argv[2])))
