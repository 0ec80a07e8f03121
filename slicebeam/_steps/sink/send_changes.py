"""What all stages of the sink share: lanes of parts, each recorded once the table has acknowledged it."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import ClassVar

from slicebeam._columns.crc import crc32c
from slicebeam._output.changes import Change, RowEncoder
from slicebeam._output.lease import Lease
from slicebeam._output.sent_parts import SentParts
from slicebeam._steps import progress
from slicebeam._steps.descriptors import Sending
from slicebeam._steps.sink.lanes import Lane, Part, plan_lanes, plan_parts
from slicebeam._steps.sink.resume import still_sent
from slicebeam._steps.sink.table_stage import TableStage
from slicebeam._steps.stage import Out
from slicebeam.bigtable._client.compare import Kind
from slicebeam.bigtable._table.address import is_local
from slicebeam.bigtable._table.interface import Counts, Mutations, Receipt, Settings, Writer
from slicebeam.errors import Error
from slicebeam.reader._protocol import markers


@dataclass(frozen=True)
class LaneTask:
    table: str
    encoder: RowEncoder
    lane: Lane
    # None if the stage has only one part, which is sent again whole.
    sent: SentParts | None


@dataclass(frozen=True)
class _PartInFlight:
    name: str
    receipts: list[Receipt]
    # Of mutations that only go with rows which another receipt counts.
    extra_receipts: list[Receipt]

    def acknowledged(self) -> Counts | None:
        counts, extras = ([receipt() for receipt in some] for some in (self.receipts, self.extra_receipts))
        if None in counts or None in extras:
            return None
        return sum(filter(None, counts), Counts(retried=sum(extra.retried for extra in extras if extra)))


class SendChanges(TableStage[Sending, LaneTask, Counts, Out]):
    """Sends some of a run's changes, but for the parts that are recorded as sent.

    The tasks are the same whatever is recorded, because a runner may plan twice.
    """

    title: ClassVar[str]
    counter: ClassVar[str]
    # What a sample shows if the table has lost this stage's work.
    signs_of_loss: ClassVar[tuple[Kind, ...]] = ("cells_not_deleted", "rows_not_deleted")

    def __init__(self, lease: Lease, settings: Settings, staged_as: str | None = None) -> None:
        """With `staged_as`, a published name, markers are written in place of deletes."""
        super().__init__(lease.folder.scratch())
        self._lease, self._settings, self._staged_as = lease, settings, staged_as

    @abstractmethod
    def takes(self, encoder: RowEncoder, change: Change) -> bool: ...

    def mutations(self, encoder: RowEncoder, change: Change) -> Iterator[tuple[Mutations, bool]]:
        """Each with whether its rows count as the stage's."""
        yield encoder.mutations(change), True

    def sent_parts(self, given: Sending) -> SentParts:
        """Only a run's own changes outlive the command, and so do the records of their parts."""
        folder = given.changes.folder
        return SentParts(folder.sent) if given.changes.path == folder.index else self.own_records(given)

    def own_records(self, given: Sending) -> SentParts:
        """Records that serve only this command's retries. It may send several sets of changes."""
        return SentParts(self._lease.folder.scratch(f"sent-{crc32c(os.fsencode(given.changes.path)):08x}"))

    def outdated(self, recorded: set[str], own: set[str]) -> set[str]:
        """The records of other stages that this stage's work, as far as it is not recorded, makes void."""
        return set()

    def plan(self, given: Sending) -> list[LaneTask]:
        content, sent = given.changes.read(), self.sent_parts(given)
        taken = [
            (n, one) for n, one in enumerate(content.changes) if one.rows and self.takes(content.encoder, one)
        ]
        parts = plan_parts(self.id, taken)
        progress.start(self._lease.output, self.id, self.title, sum(part.rows for part in parts))
        recorded = sent.names() if parts else set()
        done = [part for part in parts if part.name in recorded]
        # Cells that have only been marked are still there.
        signs = [sign for sign in self.signs_of_loss if not (self._staged_as and sign == "cells_not_deleted")]
        if done and not still_sent(content, self._settings, done, signs):
            sent.forget(part.name for part in done)
            recorded -= {part.name for part in done}
        sent.forget(self.outdated(recorded, {part.name for part in parts}))
        lanes = plan_lanes(parts, self._settings.max_rows_per_second, is_local(content.table or ""))
        return [
            LaneTask(content.table or "", content.encoder, lane, sent if len(parts) > 1 else None)
            for lane in lanes
        ]

    def work(self, task: LaneTask) -> Counts:
        table = self.table(task.table, self._settings)
        writer = table.writer(task.lane.rows_per_second, self._lease.renew, self.on_throttled)
        total, in_flight = Counts(), deque[_PartInFlight]()
        try:
            with closing(writer):
                for part in task.lane.parts:
                    if task.sent and (counts := task.sent.read(part.name)):
                        total += counts
                        progress.advance(self._lease.output, part.rows)
                    else:
                        total += self._send_part(task, part, writer, in_flight)
                total += Counts(throttled_s=writer.flush().throttled_s)
        except Error:
            with suppress(Error):
                self._record(task, in_flight)
            raise
        return total + self._record(task, in_flight)

    def counters(self, result: Counts) -> dict[str, int]:
        return {
            self.counter: result.rows,
            "rows_retried": result.retried,
            "throttled_ms": round(result.throttled_s * 1000),
        }

    def _send_part(
        self, task: LaneTask, part: Part, writer: Writer, in_flight: deque[_PartInFlight]
    ) -> Counts:
        """Adds the part to those in flight, and returns the counts of earlier ones that have ended meanwhile."""
        ended, sending = Counts(), _PartInFlight(part.name, [], [])
        for change in part.changes:
            # A run that has lost its lease may have lost its files too, and that is not the error to report.
            self._lease.renew()
            for mutations, is_counted in self.mutations(task.encoder, change):
                if is_counted:
                    sending.receipts.extend(self._write(writer, mutations))
                else:
                    sending.extra_receipts.append(writer.write(mutations))
            ended += self._record(task, in_flight)
            progress.advance(self._lease.output, change.rows)
        in_flight.append(sending)
        return ended + self._record(task, in_flight)

    def _write(self, writer: Writer, mutations: Mutations) -> list[Receipt]:
        if self._staged_as is None:
            return [writer.write(mutations)]
        # The manifest is written before the purge, and counts the cells that it will delete.
        marked = Counts(cells_deleted=mutations.cells_deleted)
        return [writer.write(markers.staged(self._staged_as, mutations)), lambda: marked]

    def _record(self, task: LaneTask, in_flight: deque[_PartInFlight]) -> Counts:
        """Takes out the oldest parts, as far as they are acknowledged, and returns their counts."""
        total = Counts()
        while in_flight and (counts := in_flight[0].acknowledged()):
            name = in_flight.popleft().name
            if task.sent:
                self._lease.renew()
                task.sent.add(name, counts)
            total += counts
        return total
