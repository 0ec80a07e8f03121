"""The functions of an aggregate. Each keeps states that can be merged, and gives its output from them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.types import NUMPY_TYPES, ValueType

Columns = Mapping[str, pa.Array]
_ALL_BUT_SIGN = 2**63 - 1


class State(NamedTuple):
    type: ValueType
    # How states are merged: "sum", "min" or "max". Each skips nulls, and gives a null if there are only nulls.
    merge: str


class Result(NamedTuple):
    column: pa.Array
    # The groups whose result the output's type cannot hold.
    overflows: Sequence[int] = ()


@dataclass(frozen=True)
class Measure(ABC):
    name: str

    @property
    @abstractmethod
    def type(self) -> ValueType: ...

    @property
    @abstractmethod
    def states(self) -> list[State]: ...

    @abstractmethod
    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        """The states of groups that have one row each."""

    def result(self, states: Sequence[pa.Array]) -> Result:
        return Result(states[0])


@dataclass(frozen=True)
class RowCount(Measure):
    type = ValueType("int64")

    @property
    def states(self) -> list[State]:
        return [State(self.type, "sum")]

    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        return [arrays.from_numpy(np.ones(rows, np.int64))]


@dataclass(frozen=True)
class ContributorCount(RowCount):
    """Rows add nothing to it: the counts come from the distinct pairs of a key and a contributor."""

    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        return [pa.nulls(rows, pa.int64())]


@dataclass(frozen=True)
class Extreme(Measure):
    input: str
    input_type: ValueType
    function: str

    @property
    def type(self) -> ValueType:
        return self.input_type

    @property
    def states(self) -> list[State]:
        return [State(comparable_type(self.input_type), self.function)]

    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        return [to_comparable(columns[self.input])]

    def result(self, states: Sequence[pa.Array]) -> Result:
        return Result(from_comparable(states[0], self.input_type))


@dataclass(frozen=True)
class Sum(Measure):
    """Its first state is the sum. A 64-bit input could overflow that, and has a second state which tells.

    For integers it is the sum of their upper halves, which is exact for up to 2³² rows in a group. For doubles it
    is whether any input was infinite or NaN itself.
    """

    input: str
    input_type: ValueType

    @property
    def type(self) -> ValueType:
        return self._sum_type

    @property
    def _sum_type(self) -> ValueType:
        return ValueType("double" if self.input_type.is_float else "int64", self.input_type.width)

    @property
    def states(self) -> list[State]:
        total = State(self._sum_type, "sum")
        guards = {"int64": [total], "uint64": [total], "double": [State(ValueType("bool"), "sum")]}
        return [total, *guards.get(self.input_type.name, ())]

    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        column, name = columns[self.input], self.input_type.name
        values = self._numbers(column)
        states = [self._column(values.astype(NUMPY_TYPES[self._sum_type.name], copy=False), column)]
        if name in ("int64", "uint64"):
            states.append(self._column((values >> 32).view(np.int64), column))
        elif name == "double":
            states.append(arrays.from_numpy(~np.isfinite(values).all(axis=1)))
        return states

    def result(self, states: Sequence[pa.Array]) -> Result:
        return Result(states[0], arrays.rows_where(self._as_doubles(states)[1]))

    def _as_doubles(self, states: Sequence[pa.Array]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The sums, and for each group whether its first state has overflowed."""
        sums = self._numbers(states[0])
        if self.input_type.name == "double":
            return sums, ~np.isfinite(sums).all(axis=1) & ~arrays.to_numpy(states[1])
        if self.input_type.name not in ("int64", "uint64"):
            return sums.astype(np.float64), np.zeros(len(sums), bool)
        uppers = self._numbers(states[1])
        lowers = (sums - (uppers << 32)).view(np.uint64)
        wraps = (uppers + (lowers >> 32).view(np.int64) - (sums >> 32)) >> 32
        return sums + wraps * 2.0**64, wraps.any(axis=1)

    def _numbers(self, column: pa.Array) -> NDArray[Any]:
        return arrays.to_numpy(arrays.flatten(column)).reshape(len(column), self.input_type.width or 1)

    def _column(self, numbers: NDArray[Any], nulls_of: pa.Array) -> pa.Array:
        return arrays.with_nulls_of(
            nulls_of, arrays.with_width(arrays.from_numpy(numbers.reshape(-1)), self.type.width)
        )


@dataclass(frozen=True)
class Mean(Sum):
    """Its last state is the number of values."""

    @property
    def type(self) -> ValueType:
        return ValueType("double", self.input_type.width)

    @property
    def states(self) -> list[State]:
        return [*super().states, State(ValueType("int64"), "sum")]

    def of_rows(self, columns: Columns, rows: int) -> list[pa.Array]:
        counts = arrays.validity(columns[self.input]).astype(np.int64)
        return [*super().of_rows(columns, rows), arrays.from_numpy(counts)]

    def result(self, states: Sequence[pa.Array]) -> Result:
        sums, overflows = self._as_doubles(states)
        means = self._column(sums / np.maximum(arrays.to_numpy(states[-1]), 1)[:, None], states[0])
        return Result(means, arrays.rows_where(overflows) if self.input_type.name == "double" else ())


def comparable_type(kind: ValueType) -> ValueType:
    if kind.is_text:
        return ValueType("bytes")
    return ValueType("int64") if kind.is_float else kind


def to_comparable(column: pa.Array) -> pa.Array:
    """Values that are equal, and ordered, as in SQL. A float becomes an integer: -0 is 0, and NaN is the greatest."""
    kind = ValueType.of(column)
    if not kind.is_float:
        return column.view(comparable_type(kind).arrow)
    with np.errstate(invalid="ignore"):
        floats = arrays.to_numpy(column).astype(np.float64) + 0.0
    return arrays.with_nulls_of(
        column, arrays.from_numpy(_flipped(np.where(np.isnan(floats), np.nan, floats).view(np.int64)))
    )


def from_comparable(column: pa.Array, kind: ValueType) -> pa.Array:
    if not kind.is_float:
        return column.view(kind.arrow)
    floats = _flipped(arrays.to_numpy(column)).view(np.float64).astype(NUMPY_TYPES[kind.name])
    return arrays.with_nulls_of(column, arrays.from_numpy(floats))


def _flipped(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """The bits of negative floats count downwards."""
    return bits ^ (bits >> 63 & _ALL_BUT_SIGN)
