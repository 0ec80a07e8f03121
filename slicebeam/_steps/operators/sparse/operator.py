"""The sparse table as an operator: what it refuses, which saves a run builds on, and its stages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from slicebeam._base import run_warnings
from slicebeam._columns.types import ValueType
from slicebeam._output.changes import ChangeSet
from slicebeam._output.folder import RunFolder
from slicebeam._output.state import RunRecord
from slicebeam._steps.descriptors import Staged
from slicebeam._steps.entries import RowEntry
from slicebeam._steps.exchange.routing import Combine
from slicebeam._steps.operator import Flags, Operator, RunContext
from slicebeam._steps.operators.sparse import safeguards
from slicebeam._steps.operators.sparse.config import SparseKeys
from slicebeam._steps.operators.sparse.expected import LoadWholeTable
from slicebeam._steps.operators.sparse.table import SparseSpec, find_sparse
from slicebeam._steps.operators.sparse.update import PartitionById, SparseStep, UpdateShards
from slicebeam._steps.plan import Plan
from slicebeam._steps.stage import Flow
from slicebeam._steps.verify.expected import Expected
from slicebeam.bigtable._layout.row_layout import Columns, Fault
from slicebeam.errors import DataError, JobError

# A run reads a base and fewer deltas than this, however many runs came before it.
_CHAIN_SAVES = 8


@dataclass(frozen=True)
class SparseOperator(Operator):
    key, state_description, resend_flag = "sparse", "a sparse table", "--save base"

    spec: SparseSpec
    step: SparseStep = SparseStep()  # noqa: RUF009 (it is frozen)

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        if flags.backfill or flags.full_refresh:
            raise JobError(
                f"{'--backfill' if flags.backfill else '--full-refresh'} could apply a row to the table twice.\n"
                "To send every row again, use --save base. To start over, use a new output folder."
            )

    @classmethod
    def signature(cls, keys: SparseKeys) -> dict[str, object]:
        return keys.model_dump(exclude={"learning_rate", "shards", "shrink_after"})

    @classmethod
    def bind(cls, keys: SparseKeys, queries: Mapping[int, Mapping[str, ValueType]]) -> Self:
        return cls(find_sparse(keys, list(queries.values())))

    @property
    def query(self) -> int:
        return self.spec.query

    @property
    def row_types(self) -> dict[str, ValueType]:
        return self.spec.row_types

    @property
    def tensor_types(self) -> dict[str, ValueType]:
        return self.spec.tensor_types

    def check_entry_kind(self, deletes: bool, has_event_time: bool) -> None:
        if deletes or has_event_time:
            raise JobError('the rows of a sparse table take neither "delete" nor event time.\nRemove it.')

    def check_entry(self, entry: RowEntry, entries: Sequence[RowEntry]) -> None:
        safeguards.check_entry(self.spec, entry, entries)

    def for_run(self, context: RunContext) -> Self:
        if context.changed_files:
            raise DataError(
                f"{context.changed_files[0]}: the file has changed since it was applied to the sparse table.\n"
                "Put it back as it was or move it out of the source, and deliver new rows in a new file."
            )
        for warning in safeguards.overlap_warnings(self.spec, context.entries, context.types):
            run_warnings.warn(warning)
        latest, exports_all = context.state.latest, context.flags.save == "base"
        chain = latest.sparse_chain if latest else None
        parent = RunFolder(context.output, latest.run_id).sparse if latest and chain else None
        if exports_all or sum(run.sparse_chain == chain for run in context.state.runs) >= _CHAIN_SAVES:
            chain = None
        return replace(self, step=SparseStep(parent, chain, exports_all, context.has_input))

    @property
    def sends_everything(self) -> bool:
        return self.step.exports_all

    def annotate_record(self, record: RunRecord) -> RunRecord:
        return record.replace(sparse_chain=self.step.chain or record.run_id)

    def faults(self, columns: Columns) -> Iterable[Fault]:
        return self.spec.faults(columns)

    def apply(self, plan: Plan, staged: Flow[Staged]) -> Flow[Staged]:
        by_id = staged.spread(PartitionById(plan, self.spec)).spread(
            Combine(plan.folder.scratch(), plan.sizes)
        )
        return by_id.spread(UpdateShards(plan, self.spec, self.step))

    @classmethod
    def updated_state_in(cls, record: RunRecord) -> bool:
        return record.sparse_chain is not None

    @classmethod
    def expected_rows(
        cls,
        keys: SparseKeys | None,
        folder: RunFolder,
        latest: ChangeSet,
        scratch: str,
        expected: Flow[Expected],
    ) -> Flow[Expected]:
        types = latest.encoder.types
        if keys is None or not {keys.ids, keys.name} <= types.keys():
            raise JobError("this is not the sparse table of the latest run.\nPut the key back.")
        spec = SparseSpec(keys, 0, types[keys.ids], types[keys.name].width)
        return expected.spread(LoadWholeTable(spec, folder, scratch))
