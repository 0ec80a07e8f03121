"""What an operator provides: a step, chosen by a key of the job, that replaces one query's Dataset with another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from slicebeam._columns.batch import Batch, refuse
from slicebeam._columns.types import ValueType
from slicebeam._output.changes import ChangeSet
from slicebeam._output.folder import RunFolder
from slicebeam._output.state import RunRecord, State
from slicebeam._steps.appending import append_batches
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.descriptors import Staged
from slicebeam._steps.entries import RowEntry
from slicebeam._steps.stage import Flow
from slicebeam._steps.verify.expected import Expected
from slicebeam.bigtable._layout.row_layout import Columns, Fault
from slicebeam.query._interface.source import Source

if TYPE_CHECKING:
    from slicebeam._steps.plan import Plan


class Flags(Protocol):
    """Those of `export` that an operator may heed or refuse."""

    @property
    def backfill(self) -> bool: ...

    @property
    def full_refresh(self) -> bool: ...

    @property
    def save(self) -> str | None: ...


@dataclass(frozen=True)
class RunContext:
    """What the launcher knows when it plans an operator's part in a run."""

    output: str
    # With any pending run counted as committed.
    state: State
    flags: Flags
    # Whether the operator's query has anything to read, and which of its files were read before with other bytes.
    has_input: bool
    changed_files: Sequence[str]
    entries: Sequence[RowEntry]
    # The types of the run's tensors.
    types: Mapping[str, ValueType]


class Operator(ABC):
    """The launcher calls its methods in the order in which they stand here, and it then travels on the plan.

    A JobError from any of them is shown with the place of the operator's key, or of the entry, in the job file.
    """

    # Its key in the job file, under which the manifest also has its summary.
    key: ClassVar[str]
    # A task reads so many times the usual size of a shard.
    shard_scale: ClassVar[int] = 1
    # For an operator whose runs build on each other: what it keeps, as in "a sparse table", and the flag that
    # sends every row of that to the table again.
    state_description: ClassVar[str] = ""
    resend_flag: ClassVar[str] = "--full-refresh"

    @classmethod  # noqa: B027 (most operators suit every flag)
    def check_flags(cls, flags: Flags) -> None:
        """Raises a JobError for a flag that does not suit a job with this operator."""

    @classmethod
    @abstractmethod
    def signature(cls, keys: Any) -> dict[str, object]:
        """Those of its keys that an incremental job may not edit."""

    @classmethod
    @abstractmethod
    def bind(cls, keys: Any, queries: Mapping[int, Mapping[str, ValueType]]) -> Self:
        """The operator for these keys of a job, over the queries with these numbers and outputs."""

    @property
    @abstractmethod
    def query(self) -> int:
        """The number of the query whose Dataset it replaces."""

    @property
    @abstractmethod
    def row_types(self) -> dict[str, ValueType]:
        """The outputs that `rows` entries see of that query afterwards."""

    @property
    def tensor_types(self) -> dict[str, ValueType]:
        """What the checkpoint holds of that query."""
        return self.row_types

    def check_entry_kind(self, deletes: bool, has_event_time: bool) -> None:  # noqa: B027
        """Raises a JobError if an entry of that query may not be of this kind."""

    def check_entry(self, entry: RowEntry, entries: Sequence[RowEntry]) -> None:  # noqa: B027
        """Raises a JobError if this entry of that query, among all the job's, could spoil the operator's rows."""

    def for_run(self, context: RunContext) -> Self:
        """The operator with whatever it needs to know of the earlier runs."""
        return self

    @property
    def sends_everything(self) -> bool:
        """Whether this run writes every row that the table should have, even with nothing new to read."""
        return False

    def annotate_record(self, record: RunRecord) -> RunRecord:
        """The run's record, with what tells the output folder which of the operator's files to keep."""
        return record

    def faults(self, columns: Columns) -> Iterable[Fault]:
        """The input rows that it cannot take. They become rejects while they are read."""
        return ()

    def stage_shard(self, plan: "Plan", batches: Iterable[Batch]) -> Dataset:
        """Keeps one shard's rows for `apply`, while they are read."""
        return append_batches(plan, None, plan.queries[self.query].types, batches, refuse)

    @abstractmethod
    def apply(self, plan: "Plan", staged: Flow[Staged]) -> Flow[Staged]:
        """Writes the query's new Dataset, with a sample of its row keys in each file's survey.

        Reading makes no key files for this query. Unless the new files have some, as `append_batches` gives them, no
        duplicates are looked for: `check_entry` must then refuse any entry whose keys could repeat.
        """

    @classmethod
    def updated_state_in(cls, record: RunRecord) -> bool:
        """Whether this run added to what the operator keeps."""
        return False

    @classmethod
    def expected_rows(
        cls, keys: Any, folder: RunFolder, latest: ChangeSet, scratch: str, expected: Flow[Expected]
    ) -> Flow[Expected]:
        """For `verify`, after a run that updated its state: what the table should hold, from that run's own changes."""
        return expected


class QueryOperator(Operator):
    """An operator whose key stands in a query. It is bound to that query alone, as soon as the query is open, and the
    rest of the job sees only its outputs. A row that the query rejects is simply not among its input."""

    @classmethod
    @abstractmethod
    def inputs(cls, keys: Any) -> list[str]:
        """The outputs that it takes. A query that declares none reads just these."""

    @classmethod
    @abstractmethod
    def opening(cls, keys: Any, names: Sequence[str]) -> AbstractContextManager[None]:
        """Surrounds the launcher's look at the input, whose columns in use have these names."""

    @classmethod
    @abstractmethod
    def rejects_files(cls, keys: Any) -> bool:
        """Whether a damaged file may be one reject. The types must then not depend on such a file."""

    @abstractmethod
    def check_names(self, is_known: Callable[[str], bool]) -> None:
        """Raises a JobError for a new output's name that was likely meant as one of the query's outputs or columns."""

    @abstractmethod
    def reading(self, source: Source, max_rejected: int) -> Source:
        """The source from which workers read its query."""
