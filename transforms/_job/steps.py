"""One composite transform for each step of the job. What the workers do in them is in `slicebeam._steps`."""

from collections.abc import Callable
from functools import partial

from slicebeam._output.lease import Lease
from slicebeam._output.state import Publication
from slicebeam._steps.changes import find_changes
from slicebeam._steps.checks.gate import gate
from slicebeam._steps.commit import commit
from slicebeam._steps.descriptors import Checked, Inputs, Merged, Sending, Staged
from slicebeam._steps.merge import StoreDataFiles, merge
from slicebeam._steps.operator import Operator
from slicebeam._steps.plan import Plan
from slicebeam._steps.prepare import prepare
from slicebeam._steps.publish.purge import DiscardStaged, PurgeRows
from slicebeam._steps.publish.retire import RetireNames, RetireUnsafeNames
from slicebeam._steps.publish.switch import Publisher
from slicebeam._steps.read import read_and_append
from slicebeam._steps.sink.stages import DeleteRows, RestoreRows, UndoWrites, WriteRows
from slicebeam._steps.snapshot.revert import RevertPlan, check_sent, count_reverted, reverse_changes
from slicebeam._steps.stage import Flow, In, Out
from slicebeam.bigtable._table.interface import Settings
from slicebeam.transforms._job.flow import BeamFlow, JobTransform


class _PlannedStep(JobTransform[In, Out]):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan


class _TableStep(JobTransform[In, Out]):
    """It needs no plan, so it also serves a run that an earlier launcher left."""

    def __init__(self, lease: Lease, settings: Settings, publication: Publication | None = None) -> None:
        super().__init__()
        self._lease, self._settings, self._publication = lease, settings, publication
        self._name = publication.name if publication else None
        self._publisher = Publisher(lease, settings)


class ReadAndAppendSlices(_PlannedStep[Inputs, Staged]):
    """Reads and checks every query's input, and appends its rows to one file for each shard."""

    def steps(self, given: BeamFlow[Inputs]) -> Flow[Staged]:
        return read_and_append(self._plan, given)


class ApplyOperator(_PlannedStep[Staged, Staged]):
    """Replaces one query's rows with those that the operator makes of them. It shows under the operator's key."""

    def __init__(self, plan: Plan, operator: Operator) -> None:
        super().__init__(plan)
        self._operator, self.label = operator, operator.key.title()
        if sum(other.key == operator.key for other in plan.operators) > 1:
            self.label += str(operator.query)

    def steps(self, given: BeamFlow[Staged]) -> Flow[Staged]:
        return self._operator.apply(self._plan, given)


class CheckKeys(_PlannedStep[Staged, Checked]):
    """Finds the rows that share a key, and lists the table's changes: for a snapshot, only the difference."""

    def steps(self, given: BeamFlow[Staged]) -> Flow[Checked]:
        return find_changes(self._plan, given)


class Gate(_PlannedStep[Checked, Checked]):
    """Stops a run that fails its job's checks, and notes its statistics for the manifest."""

    def steps(self, given: BeamFlow[Checked]) -> Flow[Checked]:
        return gate(self._plan, given)


class MergeSlices(_PlannedStep[Checked, Merged]):
    """Joins the shards' files into one checkpoint."""

    def steps(self, given: BeamFlow[Checked]) -> Flow[Merged]:
        if self._plan.checkpoint_format == "v2":
            return given.spread(StoreDataFiles(self._plan))
        return given.apply("merge", partial(merge, self._plan))


class Prepare(_PlannedStep[Merged, Sending]):
    """Readies the table, and marks the run pending."""

    def steps(self, given: BeamFlow[Merged]) -> Flow[Sending]:
        return given.apply("prepare", partial(prepare, self._plan))


class RetireUnsafe(_TableStep[In, In]):
    """Ends the published names, if their Readers could see the writes that follow."""

    def steps(self, given: BeamFlow[In]) -> Flow[In]:
        return given.spread(RetireUnsafeNames[In](self._publisher, is_staged=self._publication is not None))


class SinkRows(_TableStep[Sending, Sending]):
    """Sends the changes to the table, in batches: all writes, and then the deletes."""

    def steps(self, given: BeamFlow[Sending]) -> Flow[Sending]:
        written = given.spread(WriteRows(self._lease, self._settings, self._name))
        return written.spread(DeleteRows(self._lease, self._settings, self._name))


class Commit(JobTransform[Sending, str]):
    """Publishes the run, and gives its id."""

    def __init__(self, lease: Lease) -> None:
        super().__init__()
        self._lease = lease

    def steps(self, given: BeamFlow[Sending]) -> Flow[str]:
        return given.apply("commit", partial(commit, self._lease))


class Switch(_TableStep[str, Sending]):
    """Moves Readers to the committed run, and retires a name that the job had before."""

    def steps(self, given: BeamFlow[str]) -> Flow[Sending]:
        assert self._publication is not None
        switched = given.apply("switch", partial(self._publisher.switch_to_committed, self._publication))
        return switched.spread(RetireNames[Sending](self._publisher, kept=self._publication))


class Purge(_TableStep[Sending, str]):
    """Sends the deletes that had to wait for the switch, and gives the run's id."""

    def steps(self, given: BeamFlow[Sending]) -> Flow[str]:
        purged = given.spread(PurgeRows(self._lease, self._settings, self._name or ""))
        return purged.apply("end-purge", self._publisher.end_purge)


class UndoRows(_TableStep[Sending, dict[str, int]]):
    """Deletes the cell versions that a run wrote, and counts the rows."""

    def steps(self, given: BeamFlow[Sending]) -> Flow[dict[str, int]]:
        if self._name:
            return given.spread(DiscardStaged(self._lease, self._settings, self._name))
        return given.spread(UndoWrites(self._lease, self._settings))


class UndoSnapshot(_TableStep[None, dict[str, int]]):
    """Sends the difference from a snapshot run to the rows before it, and counts the rows."""

    def __init__(
        self, lease: Lease, settings: Settings, publication: Publication | None, plan: RevertPlan
    ) -> None:
        super().__init__(lease, settings, publication)
        self._plan = plan

    def steps(self, given: BeamFlow[None]) -> Flow[dict[str, int]]:
        lease, settings, publication = self._lease, self._settings, self._publication
        written = reverse_changes(self._plan, given).spread(RestoreRows(lease, settings, self._name))
        sent = written.spread(DeleteRows(lease, settings, self._name))
        if publication:
            switched = sent.apply("switch", partial(_switch_back, self._publisher, publication))
            sent = switched.spread(PurgeRows(lease, settings, publication.name))
        return sent.apply("count", count_reverted)


def _switch_back(publisher: Publisher, publication: Publication, sent: Sending) -> Sending:
    check_sent(sent)
    publisher.switch(publication)
    return sent


class Named(JobTransform[In, Out]):
    """Any steps, shown under this name."""

    def __init__(self, name: str, steps: Callable[[BeamFlow[In]], Flow[Out]]) -> None:
        super().__init__(name)
        self._steps = steps

    def steps(self, given: BeamFlow[In]) -> Flow[Out]:
        return self._steps(given)
