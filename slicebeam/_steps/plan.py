"""What every worker knows about a run. The launcher makes it, and it does not grow with the input."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from slicebeam._base.pickled_once import PickledOnce
from slicebeam._base.sizes import Sizes
from slicebeam._columns.types import ValueType
from slicebeam._output.changes import RowEncoder
from slicebeam._output.folder import RunFolder
from slicebeam._output.lease import Lease
from slicebeam._output.state import RunRecord
from slicebeam._steps.entries import RowEntry
from slicebeam._steps.operator import Operator
from slicebeam._steps.stored_rows.catalog import Catalog
from slicebeam.bigtable._table.interface import Settings
from slicebeam.query._connectors.resume import Naming
from slicebeam.query._interface.source import Source
from slicebeam.query._plans.plan_file import RowMinimum
from slicebeam.reader._protocol import FAMILY

if TYPE_CHECKING:
    from slicebeam._steps.checks.plan import CheckPlan


@dataclass(frozen=True)
class QueryPlan:
    source: Source
    minimum: RowMinimum
    # How its files are named in its token.
    naming: Naming
    # The serialized token that its connector gave, or None for a query of files.
    own_token: bytes | None
    # Whether a user's factory gives its rows. That may depend on what the launcher's script has set up.
    has_factory: bool = False

    @property
    def types(self) -> dict[str, ValueType]:
        return {output.name: output.type for output in self.source.outputs}


@dataclass(frozen=True)
class TablePlan:
    # None for a job that writes only a checkpoint.
    url: str | None
    settings: Settings
    may_create: bool


@dataclass(frozen=True)
class History(PickledOnce):
    """How the run relates to the runs before it, and what it leaves for those after it."""

    # The run as the state will have it, less what only reading can tell.
    record: RunRecord
    # The parts of the job that decide what it exports. They are saved with the tokens.
    signature: dict[str, Any]
    reads_all: bool
    # Whether the tokens get each file's digest, by which a later run knows a file that was only touched.
    hashes_files: bool
    # True for a non-incremental run in an incremental job's folder. If `hashes_files` is false too, the run belongs
    # to another job, and marks no file as read.
    one_off: bool
    # An earlier run with the same --as-of. If the fingerprints match, its id and timestamp are reused.
    rerun_candidate: RunRecord | None
    # Whether that run was pending, and so has had its rows sent just before this one.
    rerun_was_pending: bool
    # Whether the output has a published name, which this run must keep or retire.
    has_readers: bool = False


@dataclass(frozen=True)
class SnapshotPlan:
    # The runs whose rows the table is known to hold.
    earlier: Catalog
    # Whether the table holds just what the last run's index says. If not, every row is written.
    trusts_index: bool
    # None for never.
    refresh_after_ms: int | None
    # The queries whose rows go to the table, and the first of their files that has 0 bytes.
    queries: frozenset[int]
    empty_file: str | None
    allows_unknown_keys: bool
    # Families of the earlier runs that the table no longer has, so that nothing can be deleted there.
    lost_families: frozenset[str]
    samples_table: bool = True
    # Whether unchanged rows of nulls alone are sent, to get their markers under a newly published name.
    marks_null_rows: bool = False


@dataclass(frozen=True)
class Plan:
    folder: RunFolder
    # None for a dry run.
    lease: Lease | None
    queries: tuple[QueryPlan, ...]
    operators: tuple[Operator, ...]
    entries: tuple[RowEntry, ...]
    table: TablePlan
    history: History
    checks: "CheckPlan"
    # The names given to --accept.
    accepted: frozenset[str]
    max_rejected: int
    checkpoint_format: str
    sizes: Sizes
    snapshot: SnapshotPlan | None = None

    def renew_lease(self) -> None:
        if self.lease:
            self.lease.renew()

    def operator_of(self, query: int) -> Operator | None:
        return next((operator for operator in self.operators if operator.query == query), None)

    @property
    def types(self) -> dict[str, ValueType]:
        """The types of the run's tensors."""
        by_query = [query.types for query in self.queries]
        for operator in self.operators:
            by_query[operator.query] = operator.tensor_types
        return {name: kind for types in by_query for name, kind in types.items()}

    @property
    def families(self) -> list[str]:
        return [*self.encoder.families, *([FAMILY] if self.history.record.published_as else ())]

    @property
    def encoder(self) -> RowEncoder:
        layouts = tuple(entry.layout for entry in self.entries)
        return RowEncoder(self.types, layouts, self.history.record.timestamp_ms)
