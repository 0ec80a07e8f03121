"""Runs the job's steps on Beam: one descriptor flows down a line of DoFns.

An error of ours takes the descriptor's place and flows on as data, since runners wrap exceptions, retry them in
vain or hang on them. So a step that meets an outage is tried again here, alike on every runner. Only `Create`,
single-output `ParDo` and `GroupByKey` are used, because some runners get tagged outputs, side inputs and `Reshuffle`
silently wrong.

Descriptors travel packed as bytes. Beam would pickle each member of a tuple apart, and again to estimate its size.
Each is packed with the seconds that the steps before it took.
"""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic
from weakref import WeakKeyDictionary

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from slicebeam._base.sizes import chosen_sizes
from slicebeam._steps import timing
from slicebeam._steps.stage import Flow, In, Out, Result, Stage, Task
from slicebeam._storage import filesystem
from slicebeam.errors import Error
from slicebeam.transforms._job.outcomes import TaskFailure, attempt, read_failure, save_failure
from slicebeam.transforms._job.pools import POOLS
from slicebeam.transforms._throttling import ThrottlingCounter

# The descriptor goes through a stage's shuffles under this key, so that Gather fires even with no tasks.
_DESCRIPTOR_KEY = -1
_pools_by_pipeline = WeakKeyDictionary[beam.Pipeline, str | None]()


@dataclass(frozen=True)
class BeamFlow(Flow[In]):
    """A PCollection with one element: a descriptor of this type, or the error that has taken its place."""

    packed: beam.PCollection

    @classmethod
    def start(cls, pipeline: beam.Pipeline, descriptor: In, pool: str | None = None) -> "BeamFlow[In]":
        """`pool` names the one that is to do the tasks of a local run."""
        _pools_by_pipeline[pipeline] = pool
        return cls(pipeline | "Start" >> beam.Create([_pack((descriptor, {}))], reshuffle=False))

    def restart(self, descriptor: Out) -> "BeamFlow[Out]":
        """Once this flow has ended well, another run's begins, with its own descriptor and times."""
        return BeamFlow(self.packed | "Start" >> beam.ParDo(_RestartFn(descriptor)))

    def __or__(self, transform: "JobTransform[In, Out]") -> "BeamFlow[Out]":
        return BeamFlow(self.packed | transform)

    def apply(self, id: str, function: Callable[[In], Out]) -> "BeamFlow[Out]":
        """An error passes the function by."""
        return self.finally_apply(id, partial(_unless_failed, function, chosen_sizes().retry_pauses_s))

    def finally_apply(self, id: str, function: Callable[[In | Error], Out | Error]) -> "BeamFlow[Out]":
        """The function sees an error too. It gets no second try, and what it raises fails the job."""
        return BeamFlow(self.packed | _label(id) >> beam.ParDo(_ApplyFn(id, function)))

    def spread(self, stage: Stage[In, Task, Result, Out]) -> "BeamFlow[Out]":
        return BeamFlow(self.packed | _label(stage.id) >> _RunStage(stage))


class JobTransform(beam.PTransform, Generic[In, Out]):
    """Steps that a runner's page shows under one name: that of the subclass."""

    def steps(self, given: BeamFlow[In]) -> Flow[Out]:
        raise NotImplementedError

    def expand(self, packed: beam.PCollection) -> beam.PCollection:
        ended = self.steps(BeamFlow(packed))
        assert isinstance(ended, BeamFlow)
        return ended.packed


def _label(id: str) -> str:
    return id.title().replace("-", "")


def _pack(value: object) -> bytes:
    return zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)


def _unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))


def _unless_failed(
    function: Callable[[In], Out], pauses_s: Sequence[float], given: In | Error
) -> Out | Error:
    return given if isinstance(given, Error) else attempt(partial(function, given), pauses_s)


class _RunStage(beam.PTransform, Generic[In, Task, Result, Out]):
    """Spreads a stage's tasks over the workers, and waits for them all."""

    def __init__(self, stage: Stage[In, Task, Result, Out]) -> None:
        super().__init__()
        self._stage = stage

    def expand(self, packed: beam.PCollection) -> beam.PCollection:
        pool = _pools_by_pipeline.get(packed.pipeline)
        return (
            packed
            | "Plan" >> beam.ParDo(_PlanFn(self._stage))
            | "Spread" >> beam.GroupByKey()
            | "Work" >> beam.ParDo(_PooledWorkFn(self._stage, pool=pool) if pool else _WorkFn(self._stage))
            | "Wait" >> beam.GroupByKey()
            | "Gather" >> beam.ParDo(_GatherFn(self._stage))
        )


class _PlainDoFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam searches every method for state and timers, eight times over: a third of a small run's time.
        return ["process"]


@dataclass(eq=False)
class _ApplyFn(_PlainDoFn):
    id: str
    function: Callable[[Any], object]

    def process(self, packed: bytes) -> Iterator[bytes]:
        given, durations = _unpack(packed)
        with timing.running(stopwatch := timing.Stopwatch.start(self.id, durations)):
            ended = self.function(given)
        yield _pack((ended, stopwatch.read()))


@dataclass(eq=False)
class _RestartFn(_PlainDoFn):
    descriptor: object

    def process(self, packed: bytes) -> Iterator[bytes]:
        ended, _ = _unpack(packed)
        yield _pack((ended if isinstance(ended, Error) else self.descriptor, {}))


@dataclass(eq=False)
class _StageFn(_PlainDoFn):
    stage: Stage[Any, Any, Any, Any]
    retry_pauses_s: Sequence[float] = field(default_factory=lambda: chosen_sizes().retry_pauses_s)


class _PlanFn(_StageFn):
    def process(self, packed: bytes) -> Iterator[tuple[int, bytes]]:
        given, durations = _unpack(packed)
        stopwatch = timing.Stopwatch.start(self.stage.id, durations)
        tasks = _unless_failed(lambda given: list(self.stage.plan(given)), self.retry_pauses_s, given)
        if isinstance(tasks, Error):
            yield _DESCRIPTOR_KEY, _pack((tasks, stopwatch))
        else:
            yield _DESCRIPTOR_KEY, _pack((given, stopwatch))
            yield from enumerate(map(_pack, tasks))


class _WorkFn(_StageFn):
    """For the sink's stages, this is the DoFn that batches rows into requests and holds the connection."""

    def process(self, element: tuple[int, Iterable[bytes]]) -> Iterator[tuple[int, tuple[int, bytes]]]:
        number, (packed,) = element
        if number != _DESCRIPTOR_KEY:
            self.stage.on_throttled = self.stage.on_throttled or ThrottlingCounter().add
            packed = self._counted(self._work(number, _unpack(packed)))
        yield 0, (number, packed)

    def teardown(self) -> None:
        self.stage.close()

    def _work(self, number: int, task: object) -> object:
        # Workers share nothing but files. A failed task leaves this one, and later tasks then do not start.
        stop_path = filesystem.join(self.stage.scratch, f"stop-{self.stage.id}")
        result = attempt(partial(self._work_unless_stopped, stop_path, number, task), self.retry_pauses_s)
        if isinstance(result, TaskFailure):
            return result.error
        if isinstance(result, Error):
            attempt(partial(save_failure, stop_path, result, number))
        return result

    def _counted(self, result: object) -> bytes:
        for name, amount in () if isinstance(result, Error) else self.stage.counters(result).items():
            Metrics.counter("slicebeam", name).inc(amount)
        return _pack(result)

    def _work_unless_stopped(self, stop_path: str, number: int, task: object) -> object:
        failure = read_failure(stop_path)
        # Earlier tasks still run, so that the error reported is the first in input order.
        if failure and failure.task < number:
            return failure
        try:
            return self.stage.work(task)
        except Error:
            self.stage.close()  # The next attempt gets new connections.
            raise


@dataclass(eq=False)
class _PooledWorkFn(_WorkFn):
    """The local runner gives it all tasks in one bundle, which it spreads over the machine's cores."""

    pool: str = ""
    _bundle: dict[int, bytes] = field(default_factory=dict)

    def process(self, element: tuple[int, Iterable[bytes]]) -> Iterator[tuple[int, tuple[int, bytes]]]:
        number, (packed,) = element
        if number == _DESCRIPTOR_KEY:
            yield 0, (number, packed)
        else:
            self._bundle[number] = packed

    def finish_bundle(self) -> Iterator[WindowedValue]:
        numbers, bundle, self._bundle = sorted(self._bundle), self._bundle, {}
        tasks = [_unpack(bundle[number]) for number in numbers]
        results = POOLS[self.pool].run(
            self.stage, tasks, lambda index, task: self._work(numbers[index], task)
        )
        for number, result in zip(numbers, results, strict=True):
            yield GlobalWindows.windowed_value((0, (number, self._counted(result))))


class _GatherFn(_StageFn):
    def process(self, element: tuple[int, Iterable[tuple[int, bytes]]]) -> Iterator[bytes]:
        (given, stopwatch), *results = [_unpack(packed) for _, packed in sorted(element[1])]
        failure = next((one for one in [given, *results] if isinstance(one, Error)), None)
        with timing.running(stopwatch):
            ended = failure or attempt(partial(self.stage.gather, given, results), self.retry_pauses_s)
        yield _pack((ended, stopwatch.read()))
