"""An aggregate's keys, bound to its query's outputs: how rows become groups, and groups become the new outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.shown_values import shown_value
from slicebeam._base.text import printable, quote, suggest
from slicebeam._columns import arrays
from slicebeam._columns.types import FILE_COLUMN, ValueType
from slicebeam._steps.operators.aggregate import measures
from slicebeam._steps.operators.aggregate.config import AggregateKeys
from slicebeam._steps.operators.aggregate.folding import GroupSchema
from slicebeam._steps.operators.aggregate.measures import Columns, Measure, Result
from slicebeam.errors import DataError, JobError

_CONTRIBUTOR = "contributor"


@dataclass(frozen=True)
class Grouping:
    by: Mapping[str, ValueType]
    # If contributors are counted, the last measure does so. It has no name unless the job gives it one.
    measures: Sequence[Measure]
    # The output and its type, if contributors are counted.
    contributor: tuple[str, ValueType] | None
    min_contributors: int

    @classmethod
    def of(cls, keys: AggregateKeys, types: Mapping[str, ValueType]) -> "Grouping":
        types = {FILE_COLUMN: ValueType("string"), **types}
        by = {name: _single("by", name, types) for name in keys.by}
        chosen = [_measure(*measured, types) for measured in keys.measured]
        chosen += [measures.RowCount(keys.count)] if keys.count else []
        contributor = keys.contributor, _single("contributor", keys.contributor, types)
        if keys.counts_contributors:
            chosen.append(measures.ContributorCount(keys.contributors or ""))
        names = [*keys.by, *(one.name for one in chosen if one.name)]
        if not names:
            raise JobError('it gives no output.\nAdd one, as in "count: rows".')
        for name in (name for name in names if names.count(name) > 1):
            raise JobError(f"two of its outputs are called {quote(name)}.\nRename one, or remove it.")
        return cls(by, chosen, contributor if keys.counts_contributors else None, keys.min_contributors)

    @property
    def types(self) -> dict[str, ValueType]:
        return {**self.by, **{one.name: one.type for one in self.measures if one.name}}

    @cached_property
    def schema(self) -> GroupSchema:
        """Its columns are numbered, since Arrow would read a user's name as a path.

        With an empty `by`, all rows have one constant key.
        """
        keys = list(map(measures.comparable_type, self.by.values())) or [ValueType("bool")]
        states = [state for one in self.measures for state in one.states]
        return GroupSchema(
            {f"k{at}": kind for at, kind in enumerate(keys)},
            {f"s{at}": state for at, state in enumerate(states)},
        )

    @cached_property
    def pair_schema(self) -> GroupSchema:
        """Of the distinct pairs of a key and a contributor."""
        assert self.contributor is not None
        return GroupSchema(
            {**self.schema.keys, _CONTRIBUTOR: measures.comparable_type(self.contributor[1])}, {}
        )

    def groups_of(self, columns: Columns, rows: int) -> pa.RecordBatch:
        """A group for each row."""
        states = [state for one in self.measures for state in one.of_rows(columns, rows)]
        return pa.record_batch([*self._keys(columns, rows), *states], list(self.schema.types))

    def pairs_of(self, columns: Columns, rows: int) -> pa.RecordBatch:
        assert self.contributor is not None
        contributors = measures.to_comparable(columns[self.contributor[0]])
        return pa.record_batch([*self._keys(columns, rows), contributors], list(self.pair_schema.keys))

    def counted(self, pairs: pa.RecordBatch) -> pa.RecordBatch:
        """From distinct pairs: groups that have their number of contributors, and nothing else."""
        *others, (last, count) = self.schema.states.items()
        ones = pairs.select(list(self.schema.keys)).append_column(
            last, arrays.from_numpy(np.ones(len(pairs), np.int64))
        )
        counts = GroupSchema(self.schema.keys, {last: count}).fold([ones])
        nulls = [pa.nulls(len(counts), state.type.arrow) for _, state in others]
        return pa.record_batch([*counts.columns[:-1], *nulls, counts[last]], list(self.schema.types))

    def surviving(self, groups: pa.RecordBatch) -> pa.RecordBatch:
        """Takes whole groups, and drops the suppressed ones. An overflow in any of them is an error."""
        survives: NDArray[np.bool_] = np.ones(len(groups), bool)
        if self.contributor:
            survives = arrays.to_numpy(groups.columns[-1]) >= self.min_contributors
        for measure, result in self._results(groups):
            if result.overflows:
                row = max(result.overflows, key=survives.__getitem__)
                group = self._described(groups[row : row + 1]) if survives[row] else "a suppressed group"
                raise DataError(
                    f"Output {quote(measure.name)}: the sum for {group} is too large for {measure.type.name}.\n"
                    'Leave the largest values out with "where", or scale them down with "expr".'
                )
        return groups.filter(arrays.from_numpy(survives))

    def outputs(self, groups: pa.RecordBatch) -> dict[str, pa.Array]:
        keys = zip(self.by.items(), groups.columns, strict=False)
        columns = {name: measures.from_comparable(column, kind) for (name, kind), column in keys}
        return columns | {one.name: result.column for one, result in self._results(groups) if one.name}

    def _keys(self, columns: Columns, rows: int) -> list[pa.Array]:
        return [measures.to_comparable(columns[name]) for name in self.by] or [
            arrays.from_numpy(np.ones(rows, bool))
        ]

    def _results(self, groups: pa.RecordBatch) -> Iterator[tuple[Measure, Result]]:
        states = iter(groups.columns[len(self.schema.keys) :])
        return ((one, one.result([next(states) for _ in one.states])) for one in self.measures)

    def _described(self, group: pa.RecordBatch) -> str:
        values = self.outputs(group)
        return (
            " and ".join(f"{printable(name)} = {shown_value(values[name][0].as_py())}" for name in self.by)
            or "all rows"
        )


def _measure(function: str, name: str, input: str, types: Mapping[str, ValueType]) -> Measure:
    if function in ("min", "max"):
        return measures.Extreme(name, input, _single(function, input, types), function)
    kind = _type(function, input, types)
    if kind.is_text or kind.is_list:
        raise JobError(
            f'"{function}" takes {quote(input)}, which is {kind}.\n'
            'Use numbers or bools. For a vector, give its "width" under "outputs".'
        )
    return (measures.Sum if function == "sum" else measures.Mean)(name, input, kind)


def _single(key: str, name: str, types: Mapping[str, ValueType]) -> ValueType:
    if not (kind := _type(key, name, types)).is_scalar:
        raise JobError(f'"{key}" takes {quote(name)}, which is {kind}.\nUse an output with one value a row.')
    return kind


def _type(key: str, name: str, types: Mapping[str, ValueType]) -> ValueType:
    if name not in types:
        raise JobError(f'"{key}" takes {quote(name)}, which is not an output.\n{suggest(name, types)}')
    return types[name]
