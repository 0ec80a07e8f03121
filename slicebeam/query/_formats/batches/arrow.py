"""The `arrow` format: Arrow's IPC file, which is Feather 2, and its stream. A span counts record batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from slicebeam._base.text import printable
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._formats.batches.batch_format import BatchFile, BoundedStream, open_batches
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest
from slicebeam.query._interface.source import InputFile

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return open_batches(_opened, request)


@contextmanager
def _opened(file: InputFile) -> Iterator[BatchFile]:
    with filesystem.explained(file.path), filesystem.open_read(file.path, file) as stream:
        try:
            yield _ArrowFile(BoundedStream(stream))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            raise DataError(
                f"{file.path}: this is not a sound Arrow file ({printable(str(error)[:300].strip())}).\n"
                "Write or copy it again, or keep it out of the source with a glob."
            ) from error


class _ArrowFile(BatchFile):
    def __init__(self, stream: BoundedStream) -> None:
        self._stream, self._is_stream = stream, stream.read(6) != b"ARROW1"
        self._size = stream.length
        self.schema = self._reader([]).schema
        self.unreadable = {}
        stream.seek(max(self._size - len(_END_OF_STREAM), 0))
        # Arrow itself takes a stream that was cut between two batches for a whole one.
        if self._is_stream and stream.read() != _END_OF_STREAM:
            raise pa.ArrowInvalid("the stream has no end mark: it is cut short, or its writer was not closed")

    def parts(self) -> Iterator[tuple[int, int, int]]:
        """A stream has none, as its batches depend on the dictionaries before them."""
        if not self._is_stream:
            reader = self._reader(self._narrowest())
            for number in range(count := reader.num_record_batches):
                yield number, reader.get_batch(number).num_rows, self._size // count

    def batches(
        self, fields: Sequence[str], start: int = 0, stop: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        reader = self._reader(
            [at for at, name in enumerate(self.schema.names) if name in fields] or self._narrowest()
        )
        if not self._is_stream:
            reader = map(reader.get_batch, range(start, reader.num_record_batches if stop is None else stop))
        for batch in reader:
            for column in batch.columns:
                _validate(column)
            batch.validate()
            yield batch
        if self._is_stream and self._stream.tell() < self._size:
            raise pa.ArrowInvalid("more follows the end of the stream, as when files are joined")

    def _narrowest(self) -> list[int]:
        """A field that is cheap to read, where only the number of rows is wanted."""
        plain = [at for at, field in enumerate(self.schema) if pa.types.is_primitive(field.type)]
        return plain[:1] or [0][: len(self.schema)]

    def _reader(self, fields: list[int]) -> pa.RecordBatchReader:
        self._stream.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(self._stream, options=options)


def _validate(column: pa.Array) -> None:
    """Arrow trusts a file's offsets, and would crash on damaged ones. Text that is not UTF-8 is rejected later."""
    column.validate()
    as_bytes = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(column.type)
    (column.view(as_bytes) if as_bytes else column).validate(full=True)
