"""The two shapes that the job's graph is made of: a step on one worker, and a stage on many.

One descriptor flows down the graph. An error of ours takes its place and flows on as data, since runners
wrap exceptions, retry them in vain or hang on them. Only `Create`, single-output `ParDo` and `GroupByKey` are
used, in one line, because some runners get tagged outputs, side inputs and `Reshuffle` silently wrong.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from slicebeam import _files, errors
from slicebeam.errors import Error

# The number under which the descriptor travels beside its tasks, so that a stage with none still ends.
_CARRIED = -1


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or the error of ours that it raised."""
    try:
        with _files.explained():
            return function(*arguments)
    except Error as error:
        return getattr(errors, error.kind())(str(error))


def _save_error(path: str, error: Error, task: int = 0) -> None:
    saved = {"error": error.kind(), "message": str(error), "task": task}
    _files.write_bytes(path, json.dumps(saved).encode(), durable=False)


def _error(saved: dict[str, Any]) -> Error:
    return getattr(errors, saved["error"])(saved["message"])


def from_descriptor(
    pipeline: beam.Pipeline,
    start: object,
    graph: Callable[[Any], Any],
    outcome_path: str | None,
    fails: bool = False,
) -> None:
    """Builds a whole pipeline, which leaves its outcome where the launcher finds it.

    With `fails`, an error is raised too in the end, so that the runner shows the job as failed.
    """
    end = graph(pipeline | "Start" >> beam.Create([start], reshuffle=False))
    _ = end | "Report" >> beam.Map(_report, outcome_path, fails)


def _report(outcome: object, path: str | None, fails: bool) -> None:
    if path is not None:
        _save_outcome(outcome, path)
    if fails and isinstance(outcome, Error):
        raise outcome


def _save_outcome(outcome: object, path: str) -> None:
    if isinstance(outcome, Error):
        _save_error(path, outcome)
    else:
        _files.write_bytes(path, json.dumps({"result": outcome}).encode(), durable=False)


def load_outcome(path: str) -> Any:
    saved = json.loads(_files.read_if_present(path) or b"{}")
    if "error" in saved:
        raise _error(saved)
    if "result" not in saved:
        raise errors.UnavailableError(
            f"{path}: the pipeline ended without an outcome.\nSee the runner's log."
        )
    return saved["result"]


class Step(beam.PTransform):
    """Replaces the descriptor with `function(descriptor)`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self._function = function

    def expand(self, run: beam.PCollection) -> beam.PCollection:
        return run | beam.Map(_unless_failed, self._function)


def _unless_failed(run: Any, function: Callable[[Any], Any]) -> Any:
    return run if isinstance(run, Error) else attempt(function, run)


class Tasks(beam.DoFn):
    """The work of a stage. Any task may run twice, and the results of either attempt must serve."""

    def __init__(self, stop_path: str) -> None:
        super().__init__()
        # Workers share nothing but files: a failed task leaves this one, and later tasks then do not start.
        self._stop_path = stop_path

    def plan(self, run: Any) -> Iterable[Any]:
        raise NotImplementedError

    def work(self, task: Any) -> Any:
        raise NotImplementedError

    def gather(self, run: Any, results: list[Any]) -> Any:
        """The next descriptor, from the results in the order of their tasks."""
        raise NotImplementedError

    def counted(self, result: Any) -> Mapping[str, int]:
        """What a task's result adds to Beam's counters. They only mirror the counts that travel as data."""
        return {}

    def process(self, element: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, tuple[int, Any]]]:
        number, (task,) = element
        yield 0, (number, task if number == _CARRIED else attempt(self._work_unless_stopped, number, task))

    def _work_unless_stopped(self, number: int, task: Any) -> Any:
        stop = json.loads(_files.read_if_present(self._stop_path) or b"{}")
        # Earlier tasks still run, so that the error reported is the first in input order.
        if stop and stop["task"] < number:
            return _error(stop)
        result = attempt(self.work, task)
        if isinstance(result, Error):
            attempt(_save_error, self._stop_path, result, number)
        else:
            for name, amount in self.counted(result).items():
                Metrics.counter("slicebeam", name).inc(amount)
        return result


class Stage(beam.PTransform):
    """Spreads the descriptor's tasks over the workers, and waits for them all."""

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self._tasks = tasks

    def expand(self, run: beam.PCollection) -> beam.PCollection:
        return (
            run
            | "Plan" >> beam.FlatMap(_numbered_tasks, self._tasks)
            | "Spread" >> beam.GroupByKey()
            | "Work" >> beam.ParDo(self._tasks)
            | "Wait" >> beam.GroupByKey()
            | "Gather" >> beam.Map(_gather, self._tasks)
        )


def _numbered_tasks(run: Any, tasks: Tasks) -> Iterator[tuple[int, Any]]:
    planned = _unless_failed(run, lambda run: list(tasks.plan(run)))
    if isinstance(planned, Error):
        yield _CARRIED, planned
    else:
        yield _CARRIED, run
        yield from enumerate(planned)


def _gather(element: tuple[int, Iterable[tuple[int, Any]]], tasks: Tasks) -> Any:
    run, *results = [result for _, result in sorted(element[1], key=lambda numbered: numbered[0])]
    failure = next((result for result in [run, *results] if isinstance(result, Error)), None)
    return failure or attempt(tasks.gather, run, results)
