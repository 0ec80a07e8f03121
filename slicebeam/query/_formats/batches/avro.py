"""The `avro` format: object container files, through fastavro. A span counts bytes, and starts at a block."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import fastavro
import pyarrow as pa

from slicebeam._base.extras import import_extra
from slicebeam._base.text import printable, quote
from slicebeam._storage import filesystem
from slicebeam.errors import DataError, Error
from slicebeam.query._formats.batches.avro_schema import arrow_schema, without_logical_types
from slicebeam.query._formats.batches.batch_format import BatchFile, BoundedStream, open_batches
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest
from slicebeam.query._interface.source import InputFile

# The module that fastavro needs for each codec that Python lacks.
_CODEC_MODULES = {"snappy": "cramjam", "zstandard": "backports.zstd", "lz4": "lz4.block"}
# Python's objects take many times the bytes that they are stored in.
_HELD_BYTES, _HELD_ROWS = 1 << 20, 4_000


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return open_batches(_opened, request)


@contextmanager
def _opened(file: InputFile) -> Iterator[BatchFile]:
    with filesystem.explained(file.path), filesystem.open_read(file.path, file) as stored:
        yield _AvroFile(BoundedStream(stored), file.path)


class _AvroFile(BatchFile):
    def __init__(self, stream: BoundedStream, path: str) -> None:
        self._stream, self._path = stream, path
        with self._explained("its header"):
            header = self._block_reader()
            self._first_block, stored = stream.tell(), json.loads(header.metadata["avro.schema"])
            if not isinstance(stored, dict) or stored["type"] != "record":
                raise DataError(
                    f"{path}: its rows are not records, and so have no columns.\nWrite them as records."
                )
            named: dict[str, Any] = {}
            record: Any = fastavro.parse_schema(stored, named)
            self.schema, self.unreadable = arrow_schema(record, named)
            self._records = fastavro.parse_schema({"type": "array", "items": without_logical_types(stored)})
        if header.codec in _CODEC_MODULES and not (
            header.codec == "zstandard" and sys.version_info >= (3, 14)
        ):
            import_extra(
                _CODEC_MODULES[header.codec], "avro", f"{path}: the Avro codec {quote(header.codec)}"
            )

    def parts(self) -> Iterator[tuple[int, int, int]]:
        return ((block.offset, block.num_records, block.size) for block in self._blocks(0, None))

    def batches(
        self, fields: Sequence[str], start: int = 0, stop: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        wanted = pa.struct([field for field in self.schema if field.name in fields])
        records: list[Any] = []
        size = 0
        for block in self._blocks(start, stop):
            data = block.bytes_.getvalue()
            with self._explained(f"the block at offset {block.offset:,}"):
                records += self._decode(block.num_records, data)
            if (size := size + len(data)) >= _HELD_BYTES or len(records) >= _HELD_ROWS:
                yield self._batch(records, wanted)
                records, size = [], 0
        if records:
            yield self._batch(records, wanted)

    def _decode(self, count: int, data: bytes) -> Any:
        """A block has the layout of an array, which fastavro reads in one call and with our schema."""
        array = io.BytesIO()
        fastavro.schemaless_writer(array, "long", count)
        size = array.tell() + array.write(data + b"\0" * bool(count))
        array.seek(0)
        records = fastavro.schemaless_reader(array, self._records, None)
        if array.tell() != size:
            raise ValueError("it holds more than its records")
        return records

    def _batch(self, records: list[Any], wanted: pa.StructType) -> pa.RecordBatch:
        with self._explained("a value"):
            return pa.RecordBatch.from_struct_array(pa.array(records, wanted))

    def _blocks(self, start: int, stop: int | None) -> Iterator[Any]:
        blocks, offset = iter(self._block_reader()), start or self._first_block
        self._stream.seek(offset)
        while offset < (stop or self._stream.length):
            with self._explained(f"the block at offset {offset:,}"):
                block = next(blocks, None)
                if block is None or block.num_records < 0:
                    raise EOFError
            offset += block.size
            yield block

    def _block_reader(self) -> fastavro.block_reader:
        self._stream.seek(0)
        return fastavro.block_reader(self._stream)

    @contextmanager
    def _explained(self, part: str) -> Iterator[None]:
        """fastavro and the codecs have no common kind of error."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Error | MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            cause = "is cut short" if isinstance(error, EOFError) else f"cannot be read: {str(error)[:200]}"
            raise DataError(
                f"{self._path}: this is not a sound Avro file ({part} {printable(cause)}).\n"
                "Write or copy it again, or keep it out of the source with a glob."
            ) from error
