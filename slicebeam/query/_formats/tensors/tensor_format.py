"""What formats that hold named tensors share: axis 0 is the rows, and a scalar repeats over them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import plural, quote
from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.batch import OnReject
from slicebeam._columns.types import Output, ValueType
from slicebeam.checkpoint._formats.stored import StoredTensor
from slicebeam.errors import DataError
from slicebeam.query._formats.common_type import StoredColumn, common_type
from slicebeam.query._interface.file_format import (
    MAX_WIDTH,
    ColumnTypes,
    Format,
    OpenRequest,
    RawBatch,
    Unusable,
)
from slicebeam.query._interface.source import InputFile, Span

# By TensorFlow's name, our type that holds every value.
_TYPES = {
    **dict.fromkeys(["float16", "bfloat16", "float32"], "float"),
    **dict.fromkeys(["int8", "int16", "int32", "uint8", "uint16"], "int32"),
    **dict.fromkeys(["int64", "uint32"], "int64"),
    "float64": "double",
    "uint64": "uint64",
    "bool": "bool",
    "string": "bytes",
    # Only NumPy has these.
    "unicode": "string",
    "bytes": "bytes",
    "time": "int64",
}


# In a shape, after the number of rows: the length of a list.
ANY_LENGTH = -1


class TensorFile(Protocol):
    @property
    def tensors(self) -> Mapping[str, StoredTensor]: ...

    @property
    def hidden(self) -> frozenset[str]:
        """Tensors that are columns only for a job that names them."""

    def values(self, name: str) -> pa.Array:
        """Returns the tensor's values, flattened, in any Arrow type that `casting` takes.

        Strings are `large_binary`. Lists of any length are not flattened.
        """

    def validity(self, name: str) -> NDArray[np.bool_] | None:
        """Returns False for each null row, or None if the tensor has no nulls."""


@dataclass(frozen=True)
class TensorFormat(Format):
    open: Callable[[InputFile], AbstractContextManager[TensorFile]]
    lacks_uint64: bool = False
    # Where the outputs were taken from the first file, a tensor beyond these is refused.
    known: frozenset[str] | None = None

    def named(self, file: TensorFile, outputs: Sequence[Output], path: str) -> dict[str, StoredTensor]:
        """The file's tensors that these outputs take."""
        if self.known is not None and (extra := file.tensors.keys() - self.known - file.hidden):
            raise DataError(
                f"{path}: tensor {quote(min(extra))} is not in the first file, from which the outputs were "
                'taken.\nList the tensors under "outputs", or give every file the same ones.'
            )
        return {out.column: file.tensors[out.column] for out in outputs if out.column in file.tensors}

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        path = span.file.path
        with self.open(span.file) as file:
            named = self.named(file, outputs, path)
            rows = count_rows(named, path) if file.tensors else 0
            columns = {name: _column(file, name, path) for name in named} if rows else {}
        scalars = {name for name in columns if not named[name].shape}
        if rows == 1 or (rows and not scalars):
            yield RawBatch(columns, np.arange(rows))
            return
        step = min(1 + BATCH_BYTES // (1 + sum(columns[name].nbytes for name in scalars)), BATCH_ROWS)
        for start in range(0, rows, step):
            numbers = np.arange(start, min(start + step, rows))
            first = arrays.from_numpy(np.zeros_like(numbers))
            part = {
                name: column.take(first) if name in scalars else column[start : start + step]
                for name, column in columns.items()
            }
            yield RawBatch(part, numbers)


_Format = TypeVar("_Format", bound=TensorFormat)


def open_tensors(format: _Format, request: OpenRequest) -> tuple[_Format, ColumnTypes]:
    """Finds the columns' types. It opens files until each column has shown a value, or all files if `thorough`."""
    wanted = None if request.declared is None else {output.column for output in request.declared}
    untyped = {output.column for output in request.declared or () if output.type is None}
    stored: dict[str, dict[tuple[ValueType | Unusable, bool], StoredColumn]] = {}
    # The columns that have held only nulls so far.
    unsettled: set[str] = set()
    without_rows: dict[str, ValueType | Unusable] = {}
    largest: str | None = None
    for input_file in request.files:
        with format.open(input_file) as file:
            tensors = {n: t for n, t in file.tensors.items() if n not in file.hidden or n in (wanted or ())}
            types = {name: _type(tensor) for name, tensor in tensors.items()}
            used = {n: t for n, t in tensors.items() if n in wanted} if wanted else _usable(tensors, types)
            if wanted is None:
                largest = largest or _largest_tensor(used)
                types |= _other_lengths(used, largest)
                used = _usable(used, types)
            has_rows = bool(tensors) and count_rows(used, input_file.path) > 0
            for name in used if wanted is None else untyped & used.keys():
                kind = types[name]
                if (
                    isinstance(kind, ValueType)
                    and used[name].dtype == "string"
                    and byte_strings.is_utf8(arrays.flatten(file.values(name)))
                ):
                    types[name] = replace(kind, name="string")
            empty = {name for name in used if has_rows and _is_all_null(file, name)}
        if not has_rows:  # Its shapes need not tell the widths.
            without_rows |= types
            continue
        if stored and request.thorough:
            missing = types.keys() ^ stored.keys()
            types |= dict.fromkeys(missing, Unusable("is missing from some files"))
            empty -= missing
        elif stored:
            types = {name: kind for name, kind in types.items() if name in unsettled}
        for name, kind in types.items():
            column = StoredColumn(input_file.name, kind, name not in empty)
            stored.setdefault(name, {}).setdefault((kind, column.has_values), column)
        unsettled = empty & types.keys()
        if not request.thorough and not unsettled:
            break
    columns = {name: common_type(ways.values()) for name, ways in stored.items()} or without_rows
    return replace(format, known=frozenset(columns) if wanted is None else None), columns


def _is_all_null(file: TensorFile, name: str) -> bool:
    valid = file.validity(name)
    return valid is not None and not valid.any()


def _type(tensor: StoredTensor) -> ValueType | Unusable:
    if tensor.dtype not in _TYPES:
        return Unusable(f"has the type {tensor.dtype}, which no output can hold")
    if ANY_LENGTH in tensor.shape:
        return ValueType(_TYPES[tensor.dtype], is_list=True)
    if 0 in tensor.shape[1:]:
        return Unusable(f"has the shape {list(tensor.shape)}, with no values in a row")
    return ValueType(_TYPES[tensor.dtype], math.prod(tensor.shape[1:]) if tensor.shape[1:] else None)


def _usable(tensors: Mapping[str, StoredTensor], types: ColumnTypes) -> dict[str, StoredTensor]:
    return {name: tensor for name, tensor in tensors.items() if isinstance(types[name], ValueType)}


def _largest_tensor(tensors: Mapping[str, StoredTensor]) -> str | None:
    """The tensor that decides the number of rows where nothing else does: the largest."""
    sizes = {name: abs(math.prod(tensor.shape)) for name, tensor in tensors.items() if tensor.shape}
    return max(sizes, key=sizes.__getitem__, default=None)


def _other_lengths(tensors: Mapping[str, StoredTensor], largest: str | None) -> dict[str, Unusable]:
    if largest is None or largest not in tensors or not tensors[largest].shape:
        return {}
    rows = tensors[largest].shape[0]
    return {
        name: Unusable(f"has {plural(tensor.shape[0], 'row')}, but {quote(largest)} has {rows:,}")
        for name, tensor in tensors.items()
        if tensor.shape and tensor.shape[0] != rows
    }


def count_rows(tensors: Mapping[str, StoredTensor], path: str) -> int:
    largest = _largest_tensor(tensors)
    for name, unusable in _other_lengths(tensors, largest).items():
        raise DataError(
            f"{path}: tensor {quote(name)} {unusable.reason}.\n"
            'List tensors of one length under "outputs", and the others in a query of their own.'
        )
    return 1 if largest is None else tensors[largest].shape[0]


def checked_type(tensor: StoredTensor, name: str, path: str) -> ValueType:
    kind = _type(tensor)
    if isinstance(kind, Unusable):
        raise DataError(f'{path}: tensor {quote(name)} {kind.reason}.\nLeave it out under "outputs".')
    if (kind.width or 1) > MAX_WIDTH:
        raise DataError(
            f"{path}: tensor {quote(name)} is {kind.width:,} values wide, and the limit is {MAX_WIDTH:,}.\n"
            "Store it as more rows."
        )
    return kind


def _column(file: TensorFile, name: str, path: str) -> pa.Array:
    kind = checked_type(file.tensors[name], name, path)
    column, valid = arrays.with_width(file.values(name), kind.width), file.validity(name)
    return column if valid is None else arrays.with_validity(column, valid)
