"""`aggregate` as an operator: how its query is read, and its stages."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

from slicebeam._base.text import quote
from slicebeam._columns import arrays
from slicebeam._columns.batch import Batch
from slicebeam._columns.types import FILE_COLUMN, ValueType
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.descriptors import Staged
from slicebeam._steps.operator import QueryOperator
from slicebeam._steps.operators.aggregate.config import AggregateKeys
from slicebeam._steps.operators.aggregate.grouping import Grouping
from slicebeam._steps.operators.aggregate.merging import merge_groups, write_partials
from slicebeam._steps.operators.aggregate.ordering import order_groups
from slicebeam._steps.operators.aggregate.reports import WholeReports
from slicebeam._steps.operators.aggregate.withholding import Withholding, withholding
from slicebeam._steps.plan import Plan
from slicebeam._steps.stage import Flow
from slicebeam.bigtable._layout.row_layout import Columns, Fault
from slicebeam.errors import JobError
from slicebeam.query._interface.source import Source
from slicebeam.query._sources.as_rows import as_rows, reads_reports


@dataclass(frozen=True)
class AggregateOperator(QueryOperator):
    key = "aggregate"
    # A larger shard repeats more of its keys, and so has fewer partial groups to exchange.
    shard_scale = 4

    number: int
    keys: AggregateKeys
    grouping: Grouping

    @classmethod
    def signature(cls, keys: AggregateKeys) -> dict[str, object]:
        return keys.model_dump(exclude={"min_contributors"})

    @classmethod
    def inputs(cls, keys: AggregateKeys) -> list[str]:
        contributor = [] if keys.contributor == FILE_COLUMN else [keys.contributor]
        return list(dict.fromkeys([*keys.by, *(old for _, _, old in keys.measured), *contributor]))

    @classmethod
    def opening(cls, keys: AggregateKeys, names: Sequence[str]) -> AbstractContextManager[None]:
        return withholding(names) if keys.min_contributors > 1 else nullcontext()

    @classmethod
    def rejects_files(cls, keys: AggregateKeys) -> bool:
        return keys.contributor == FILE_COLUMN

    @classmethod
    def bind(cls, keys: AggregateKeys, queries: Mapping[int, Mapping[str, ValueType]]) -> Self:
        [(number, types)] = queries.items()
        return cls(number, keys, Grouping.of(keys, types))

    @property
    def query(self) -> int:
        return self.number

    @property
    def row_types(self) -> dict[str, ValueType]:
        return self.grouping.types

    def check_names(self, is_known: Callable[[str], bool]) -> None:
        """`contributors: user` in place of `contributor: user` would let one person's files pass the threshold."""
        keys, name = self.keys, self.keys.contributors
        if name is None or keys.min_contributors == 1 or "contributor" in keys.model_fields_set:
            return
        # A column that is added up is a number, and does not tell who gave a row.
        if name not in (*keys.sum.values(), *keys.mean.values()) and is_known(name):
            raise JobError(
                f'"contributors" names a new output, but the input already has {quote(name)}, '
                "and the threshold would count files.\n"
                'If that tells who gave a row, change the key to "contributor". '
                'To count files, add "contributor: _file".'
            )

    def reading(self, source: Source, max_rejected: int) -> Source:
        keys = self.keys
        has_reports = self.rejects_files(keys) and (keys.counts_contributors or reads_reports(source))
        source = as_rows(source, [keys.contributor] if keys.counts_contributors else [])
        if has_reports and max_rejected:  # With no rejects allowed, any damage fails the run.
            source = WholeReports(source, max_rejected)
        return Withholding(source) if keys.min_contributors > 1 else source

    def faults(self, columns: Columns) -> Iterator[Fault]:
        contributor = {self.keys.contributor: "contributor"} if self.keys.counts_contributors else {}
        for name, use in (contributor | dict.fromkeys(self.keys.by, "key")).items():
            reason = f"output {quote(name)} is null, and it is the aggregate's {use}"
            for index in (
                arrays.rows_where(~arrays.validity(columns[name])) if columns[name].null_count else ()
            ):
                yield Fault(
                    index, reason, 'Fill it in, leave such rows out with "where", or raise max_rejected.'
                )

    def stage_shard(self, plan: Plan, batches: Iterable[Batch]) -> Dataset:
        partials, rows = write_partials(plan, self.grouping, batches)
        types = plan.queries[self.query].types
        return Dataset(types, lengths=Counter(dict.fromkeys(types, rows)), partials=(partials,))

    def apply(self, plan: Plan, staged: Flow[Staged]) -> Flow[Staged]:
        groups = merge_groups(plan, self.grouping, self.query, staged)
        return order_groups(plan, self.grouping, self.query, groups)
