"""A dataframe from the launcher's own process. It is copied into the run's scratch folder, for workers to read."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS, chosen_sizes
from slicebeam._base.text import printable, quote
from slicebeam._columns.batch import OnReject
from slicebeam._columns.layouts import without_text_views
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, Error, JobError
from slicebeam.query._connectors.arrow_table import TableConnector, TableReader
from slicebeam.query._interface.connector import SourceSpec, Split
from slicebeam.query._interface.source import Span


class _Part(NamedTuple):
    """A file with an Arrow stream of some of the rows."""

    path: str
    first_row: int


@dataclass(frozen=True)
class FrameConnector(TableConnector):
    kind = "dataframe"
    is_local = False


@dataclass(frozen=True)
class CopiedFrame:
    name: str
    schema: pa.Schema
    parts: tuple[_Part, ...]
    size: int

    def connect(self, spec: SourceSpec) -> FrameConnector:
        if key := spec.first_given("format", "sql", "version", "labels"):
            raise JobError(f"{quote(key)} is not for a dataframe.\nRemove it.")
        split = Split(_place(self.name), self.name, self.size, 0, detail=self.parts)
        return FrameConnector(spec, [split], split.path, self.schema, _PartReader())


class _PartReader(TableReader):
    """A span counts parts."""

    def split(self, span: Span, fields: Sequence[str], shard_bytes: int) -> list[Span]:
        return [Span(span.file, at, at + 1, part.first_row) for at, part in enumerate(_parts(span))]

    def read(self, span: Span, fields: Sequence[str], on_reject: OnReject) -> Iterator[pa.RecordBatch]:
        for part in _parts(span)[span.start : span.stop]:
            with filesystem.explained(part.path), filesystem.open_read(part.path) as stream:
                yield from pa.ipc.open_stream(stream)


def check_frame(name: str, frame: object) -> None:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise JobError(
            f"sources: {quote(name)} is a {type(frame).__name__}, which has no Arrow stream.\n"
            "Give a polars or pandas DataFrame, a DuckDB relation, or an Arrow table or record batch reader."
        )
    # polars hands over the addresses of Python objects, as bytes that nothing marks.
    types = getattr(frame, "schema", None)
    for column, kind in types.items() if isinstance(types, Mapping) else ():
        if str(kind) == "Object":
            raise DataError(
                f"{_place(name)}: column {quote(column)} holds Python objects.\n"
                "Convert them to text or numbers, or leave that column out of the frame."
            )


def copy_frame(name: str, frame: object, folder: str) -> CopiedFrame:
    """Reads the frame once, since a stream cannot be read again."""
    with _blaming(name):
        stream = pa.RecordBatchReader.from_stream(frame)
    # Arrow writes a slice of string views, as polars has them, with the bytes of the whole column.
    schema = pa.schema(field.with_type(without_text_views(field.type)) for field in stream.schema)
    parts: list[_Part] = []
    rows = size = room = 0
    with filesystem.explained(folder), ExitStack() as part:
        for batch in _small_batches(name, stream, schema):
            if room <= 0:
                part.close()
                parts.append(_Part(filesystem.join(folder, f"{uuid.uuid4().hex}.arrows"), rows))
                file = part.enter_context(filesystem.publish(parts[-1].path, durable=False))
                writer, room = part.enter_context(pa.ipc.new_stream(file, schema)), chosen_sizes().shard_bytes
            writer.write_batch(batch)
            rows, size, room = rows + len(batch), size + batch.nbytes, room - batch.nbytes
    return CopiedFrame(name, schema, tuple(parts), size)


def _small_batches(name: str, stream: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with _blaming(name):
        for batch in stream:
            step = min(BATCH_ROWS, 1 + BATCH_BYTES * len(batch) // (1 + batch.nbytes))
            for start in range(0, len(batch), step):
                yield batch.slice(start, step).cast(schema)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # The frame's own library may raise anything.
        raise DataError(
            f"{_place(name)}: it cannot be read as Arrow ({printable(str(error)[:300])}).\n"
            "Give each column one type, or leave that column out of the frame."
        ) from error


def _parts(span: Span) -> tuple[_Part, ...]:
    assert isinstance(span.file, Split)
    return span.file.detail


def _place(name: str) -> str:
    return f"Dataframe {quote(name)}"
