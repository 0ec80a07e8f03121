"""Reads each client's report whole or not at all."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from slicebeam._base.sizes import BATCH_BYTES
from slicebeam._columns.batch import Batch, OnReject, Place, Reject
from slicebeam._columns.types import Output
from slicebeam.errors import DataError
from slicebeam.query._interface.source import Shard, Source, Span

# A larger report is read twice: first only to find damage.
_HELD_BYTES = 4 * BATCH_BYTES


@dataclass
class _Report:
    # None if they are too large to hold.
    batches: list[Batch] | None = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)


class _DamagedError(Exception):
    def __init__(self, reject: Reject) -> None:
        self.reject = reject


@dataclass(frozen=True)
class WholeReports:
    """A file with any damage is one reject, and gives no rows."""

    source: Source
    max_rejected: int

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.source.outputs

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        return [shard]

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        files = tuple(span.file.path for span in shard)
        for number, span in enumerate(shard):
            for batch in self._read_report(span, on_reject):
                assert batch.origins is not None
                yield replace(batch, files=files, origins=batch.origins + np.array([number, 0, 0]))

    def _read_report(self, span: Span, on_reject: OnReject) -> Iterator[Batch]:
        try:
            report = self._try_report(span)
        except _DamagedError as error:
            reason = f"{error.reject.reason}, so the whole report is left out"
            on_reject(replace(error.reject, reason=reason, whole_record=True))
            return
        if report.batches is None:
            yield from self.source.read((span,), on_reject)
            return
        for reject in report.rejects:
            on_reject(reject)
        yield from report.batches

    def _try_report(self, span: Span) -> _Report:
        report, size = _Report(), 0

        def note(reject: Reject) -> None:
            if reject.whole_record or reject.is_malformed:
                raise _DamagedError(reject)
            if len(report.rejects) <= self.max_rejected:  # So many fail the run already.
                report.rejects.append(reject)

        try:
            for batch in self.source.read((span,), note):
                size += sum(column.nbytes for column in batch.columns.values())
                report.batches = (
                    None if report.batches is None or size > _HELD_BYTES else [*report.batches, batch]
                )
        except DataError as error:
            cause, _, remedy = str(error).partition("\n")
            cause = cause.removeprefix(span.file.path).lstrip(":, ").rstrip(".")
            raise _DamagedError(Reject(Place(span.file.path), cause, remedy)) from error
        return report
