"""What formats share whose tensors can be read a range of rows at a time. A span counts rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.batch import OnReject
from slicebeam._columns.types import Output
from slicebeam.checkpoint._formats.stored import StoredTensor
from slicebeam.query._formats.tensors.tensor_format import (
    TensorFormat,
    checked_type,
    count_rows,
    open_tensors,
)
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest, RawBatch
from slicebeam.query._interface.source import InputFile, Span

# Larger buffers come fresh from the system each time, which costs more than filling them.
_READ_BYTES = 2 << 20


class StreamedFile(Protocol):
    """A `TensorFile` that need not be read whole."""

    tensors: Mapping[str, StoredTensor]
    hidden: frozenset[str] = frozenset()

    def rows(self, name: str, start: int, stop: int) -> pa.Array:
        """The values of these rows, flattened. A scalar has one row."""

    def value_bytes(self, name: str) -> int:
        """What one value takes at most."""
        return 8

    def values(self, name: str) -> pa.Array:
        return self.rows(name, 0, math.prod(self.tensors[name].shape[:1]))

    def validity(self, name: str) -> NDArray[np.bool_] | None:
        return None


@dataclass(frozen=True)
class StreamedTensors(TensorFormat):
    open: Callable[[InputFile], AbstractContextManager[StreamedFile]]
    # The tensors that the job reads. The others may have any length.
    used: frozenset[str] = frozenset()

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        if span.file.size <= shard_bytes:
            return [span]
        with self.open(span.file) as file:
            tensors = {name: one for name, one in file.tensors.items() if name in self.used}
            rows = count_rows(tensors, span.file.path)
            step = max(shard_bytes // _row_bytes(file, tensors), 1)
        starts = range(0, rows, step)
        return [Span(span.file, *one, one[0]) for one in zip(starts, [*starts[1:], None], strict=False)] or [
            span
        ]

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        path = span.file.path
        with self.open(span.file) as file:
            tensors = self.named(file, outputs, path)
            rows = count_rows(tensors, path) if file.tensors else 0
            widths = {name: checked_type(one, name, path).width for name, one in tensors.items() if rows}
            end = rows if span.stop is None else min(span.stop, rows)
            step = max(_READ_BYTES // _row_bytes(file, tensors), 1)
            for start in range(span.start, end, step):
                numbers = np.arange(start, min(start + step, end))
                columns = {
                    name: arrays.with_width(file.rows(name, start, start + len(numbers)), width)
                    if tensors[name].shape
                    else pa.repeat(file.values(name)[0], len(numbers))
                    for name, width in widths.items()
                }
                yield RawBatch(columns, numbers)


def open_streamed(format: StreamedTensors, request: OpenRequest) -> tuple[Format, ColumnTypes]:
    opened, columns = open_tensors(format, request)
    used = columns if request.declared is None else [one.column for one in request.declared]
    return replace(opened, used=frozenset(used)), columns


def _row_bytes(file: StreamedFile, tensors: Mapping[str, StoredTensor]) -> int:
    # The first 8 are for the row's number.
    return 8 + sum(file.value_bytes(name) * math.prod(one.shape[1:]) for name, one in tensors.items())


def flat_numbers(values: NDArray[Any]) -> pa.Array:
    """Numbers or bools of any shape, order and byte order, row after row."""
    native = np.float32 if values.dtype.name == "bfloat16" else values.dtype.newbyteorder("=")
    return arrays.from_numpy(np.ascontiguousarray(values, native).reshape(-1))
