"""Gathers the elements of anyone's pipeline into batches of typed columns."""

import json
import sys
from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from slicebeam._base import run_warnings
from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import listed, quote, suggest
from slicebeam._columns import conversion, time_columns
from slicebeam._columns.batch import Batch, rebatch
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError, JobError

Types = Mapping[str, ValueType]
_DECLARE = ' Or declare it in types, with "list": True for lists of any length, or as "json".'


class Gatherer:
    """Takes Arrow batches and tables, `beam.Row`s, named tuples and dicts, and gives them back in order.

    With `types`, those columns are taken and converted. Without, every column is taken as it is, and the
    first values set `types` for the rest. The batches have no origins. Errors start with `place`.
    """

    def __init__(self, types: Types | None, place: str, batch_rows: int = BATCH_ROWS) -> None:
        self.types, self._batch_rows = types, batch_rows
        self._declared = types is not None
        self._place = place
        self._names = None if types is None else list(types)
        self._rows: list[list[Any]] = []
        self._batches: list[Batch] = []
        self._held_rows = self._held_bytes = 0
        # By column that has shown a value: whether that was a time.
        self._holds_times: dict[str, bool] = {}
        # The lists and JSON of batches that Slicebeam made, whose fields say what they are.
        self._marked: dict[str, ValueType] = {}
        self._has_given_rows = False
        self._warned: set[str] = set()

    def add(self, element: object) -> list[Batch]:
        """The batches that this element fills, if any."""
        if isinstance(element, pa.RecordBatch | pa.Table):
            self._convert_rows()
            self._add_table(element)
        else:
            self._add_row(element)
        is_full = self._held_rows >= self._batch_rows or self._held_bytes >= BATCH_BYTES
        return self.flush() if is_full else []

    def flush(self) -> list[Batch]:
        """All that is still held."""
        self._convert_rows()
        held, self._batches = self._batches, []
        self._held_rows = self._held_bytes = 0
        batches = list(rebatch(held, self._batch_rows))
        self._has_given_rows |= bool(batches)
        return batches

    def _add_table(self, table: pa.RecordBatch | pa.Table) -> None:
        present = table.column_names
        if not present and not table.num_rows:
            return
        names = self._chosen(dict.fromkeys(present))
        for name in names:
            if present.count(name) > 1:
                raise DataError(f"{self._label(name)} stands twice in one batch.\nRename one of them.")
            if not self._declared and (kind := ValueType.marked_in(table.schema.field(name))):
                self._marked[name] = kind
        self._hold({name: table.column(name) for name in names})
        self._held_rows += table.num_rows
        decoded = sum(column.nbytes for column in self._batches[-1].columns.values())
        self._held_bytes += max(table.nbytes, decoded)

    def _add_row(self, element: object) -> None:
        fields = self._fields(element)
        values = [fields[name] for name in self._chosen(fields)]
        self._rows.append(values)
        self._held_rows += 1
        self._held_bytes += sum(map(sys.getsizeof, values))

    def _fields(self, element: Any) -> Mapping[str, Any]:
        if isinstance(element, Mapping):
            if not self._declared:
                raise JobError(
                    f'{self._place}: a dict does not tell its types.\nGive them, as in types={{"fare": "float"}}.'
                )
            return element
        if isinstance(element, beam.Row) or hasattr(element, "_asdict"):
            return element._asdict()
        raise JobError(
            f"{self._place}: an element is of type {type(element).__name__}.\n"
            "Give Arrow record batches or tables, beam.Rows, or dicts."
        )

    def _chosen(self, present: Mapping[str, Any]) -> list[str]:
        """The names to take from an element that has those in `present`."""
        if self._names is None:
            if not present:
                raise DataError(f"{self._place}: an element has no columns.\nGive it at least one.")
            self._names = list(present)
        missing = [name for name in self._names if name not in present]
        if not self._declared and (missing or len(present) != len(self._names)):
            raise _other_columns(self._place, self._names, list(present))
        if missing:
            raise DataError(
                f"{self._label(missing[0])} is in types, but an element lacks it.\n"
                f"{suggest(missing[0], map(str, present))} For a null, give None."
            )
        return self._names

    def _convert_rows(self) -> None:
        if self._rows:
            assert self._names is not None
            rows, self._rows = self._rows, []
            columns = zip(self._names, zip(*rows, strict=True), strict=True)
            self._hold({name: self._from_values(name, values) for name, values in columns})

    def _from_values(self, name: str, values: tuple[Any, ...]) -> pa.Array | pa.ChunkedArray:
        try:
            if self.types and self.types[name].name == "json":
                return pa.array(map(_json_text, values), pa.large_binary())
            # Given a type, Arrow would take True for 1.0 and a string for a list. So it infers one, which is checked.
            try:
                return pa.array(values)
            except OverflowError:
                if self.types is None or self.types[name].name != "uint64":
                    raise
                return pa.array(values, self.types[name].arrow)
        except MemoryError:
            raise
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise DataError(
                f"{self._label(name)} does not hold values of one type ({error}).\nConvert them in a Map."
            ) from error

    def _hold(self, given: Mapping[str, pa.Array | pa.ChunkedArray]) -> None:
        with run_warnings.collecting() as warnings:
            columns = {name: self._typed(name, column) for name, column in given.items()}
            found = {name: self._stated(name) or ValueType.of(column) for name, column in columns.items()}
            self.types = self.types or found
            for name, column in given.items():
                if column.null_count < len(column):
                    self._note_values(name, found[name], time_columns.holds_times(column.type))
        # Every batch would repeat them.
        for topic in warnings.keys() - self._warned:
            run_warnings.warn(warnings[topic], topic)
        self._warned.update(warnings)
        check_same_types(self._place, self.types, found)
        self._batches.append(Batch(columns, (), None))

    def _note_values(self, name: str, kind: ValueType, are_times: bool) -> None:
        assert self.types is not None
        if name not in self._holds_times and kind != self.types[name] and not self._has_given_rows:
            # The batches so far had only nulls here, and so have no say in the type.
            self.types = {**self.types, name: kind}
            self._batches = [
                Batch({**batch.columns, name: pa.nulls(batch.rows, kind.arrow)}, (), None)
                for batch in self._batches
            ]
        if self._holds_times.setdefault(name, are_times) == are_times or kind != self.types[name]:
            return
        if not self._declared:
            raise DataError(
                f"{self._label(name)} {time_columns.mixed_units('some rows', 'others')}, so its units may differ.\n"
                "Convert them in a Map. If the plain values are microseconds, give types."
            )
        time_columns.warn_of_mixed_units(self._place, name, "some rows", "others")

    def _stated(self, name: str) -> ValueType | None:
        return self.types[name] if self.types and self._declared else self._marked.get(name)

    def _typed(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        label = self._label(name)
        if kind := self._stated(name):
            return conversion.convert(column, kind, label)
        if self.types is not None and column.null_count == len(column):
            return pa.nulls(len(column), self.types[name].arrow)
        if pa.types.is_null(column.type):
            raise DataError(f"{label} holds only nulls in one batch, so its type is unknown.\nGive types.")
        return conversion.normalize(column, label, _DECLARE)

    def _label(self, name: str) -> str:
        return f"{self._place}: column {quote(name)}"


def _json_text(value: Any) -> str | bytes | None:
    """A string is JSON text already, as it is in a file."""
    if value is None or isinstance(value, str | bytes):
        return value
    return json.dumps(value, default=_as_list)


def _as_list(array: Any) -> Any:
    if not isinstance(array, np.ndarray | np.generic):
        raise TypeError(f"JSON cannot hold a {type(array).__name__}")
    return array.tolist()


def check_same_types(place: str, one: Types, other: Types) -> None:
    if one.keys() != other.keys():
        raise _other_columns(place, list(one), list(other))
    for name, kind in one.items():
        if other[name] != kind:
            raise DataError(
                f"{place}: column {quote(name)} is {kind} in some rows and {other[name]} in others.\n"
                "Give all of them the same types."
            )


def _other_columns(place: str, one: list[str], other: list[str]) -> DataError:
    return DataError(
        f"{place}: some rows have the columns {listed(one)}, and others {listed(other)}.\n"
        "Give all of them the same columns, or choose the common ones with types."
    )
