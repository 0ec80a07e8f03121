"""Runs a graph and brings back its outcome. Beam is imported only once there are flags to check or work to do."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from slicebeam._base.sizes import chosen_sizes
from slicebeam._steps.stage import In, Out
from slicebeam._storage import filesystem
from slicebeam.pipeline._planning.disk import DiskRoom, local_room
from slicebeam.transforms._job.outcomes import load_outcome, report_outcome
from slicebeam.transforms._job.pools import local_pool

if TYPE_CHECKING:
    from slicebeam.pipeline._config.job import Job
    from slicebeam.pipeline._runners.beam_runner import BeamRunner
    from slicebeam.transforms._job.flow import BeamFlow

# With one of these, Beam's own workers do a local run, and there is no pool.
_WORKER_FLAGS = ("--direct_num_workers", "--direct_running_mode")


class Runner:
    def __init__(self, flags: Sequence[str] = (), own_flags: Sequence[str] = (), waits: bool = True) -> None:
        self._flags, self._own_flags, self.waits = flags, own_flags, waits
        self.is_local = not flags or self._beam.is_local

    @cached_property
    def _beam(self) -> "BeamRunner":
        from slicebeam.pipeline._runners.beam_runner import BeamRunner, runner_name

        if runner_name(self._flags).lower().endswith(("dataflow", "dataflowrunner")):
            from slicebeam.pipeline._runners.dataflow import Dataflow

            return Dataflow(self._flags, self._own_flags)
        if runner_name(self._flags).lower().endswith(("dask", "daskrunner")):
            from slicebeam.pipeline._runners.dask import Dask

            return Dask(self._flags, self._own_flags)
        return BeamRunner(self._flags, self._own_flags)

    def check(self, job: "Job", reads_sources: bool = False) -> None:
        if not (self.is_local and self.waits):
            self._beam.check(job, reads_sources, self.waits)

    def has_job(self) -> bool:
        """Whether one that we started may still be running."""
        return not self.is_local and self._beam.may_be_running

    @property
    def job(self) -> dict[str, str | None]:
        return {} if self.is_local else self._beam.job

    @property
    def disk_room(self) -> DiskRoom | None:
        return local_room() if self.is_local else self._beam.disk_room

    @property
    def is_template(self) -> bool:
        return not self.is_local and self._beam.is_template

    def launch(self, graph: "Callable[[BeamFlow[None]], BeamFlow[Out]]") -> None:
        """Starts a graph that nobody waits for."""
        with filesystem.explained():
            self._beam.launch(partial(_build, None, graph, None, True, None))

    def run(
        self, start: In, graph: "Callable[[BeamFlow[In]], BeamFlow[Out]]", scratch: str, input_bytes: int
    ) -> Out:
        """Sends one descriptor down the graph, which must end in something that JSON can hold."""
        path = filesystem.join(scratch, f"outcome-{uuid.uuid4().hex}.json")
        has_workers = not self.is_local or any(flag.startswith(_WORKER_FLAGS) for flag in self._flags)
        with filesystem.explained(), nullcontext() if has_workers else local_pool(input_bytes) as pool:
            failure = self._beam.run(partial(_build, start, graph, path, self._beam.shows_failure, pool))
        if failure and not filesystem.stat(path):
            raise failure
        return load_outcome(path)


def _build(
    start: In,
    graph: "Callable[[BeamFlow[In]], BeamFlow[Out]]",
    outcome_path: str | None,
    raises: bool,
    pool: str | None,
    pipeline: Any,
) -> None:
    from slicebeam.transforms._job.flow import BeamFlow

    graph(BeamFlow.start(pipeline, start, pool)).finally_apply(
        "report", partial(report_outcome, outcome_path, raises, chosen_sizes().retry_pauses_s)
    )
