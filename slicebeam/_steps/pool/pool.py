"""Hands a stage's tasks to the launcher itself, and to a worker process for each further core."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from slicebeam._base import run_warnings
from slicebeam._base.sizes import chosen_sizes
from slicebeam._steps.pool.machine import usable_cores
from slicebeam._steps.pool.process import TaskFailedError, WorkerProcess
from slicebeam._steps.stage import Stage
from slicebeam.errors import Error

_READY_POLL_S = 0.02


class _Tasks:
    """The numbers of one stage's tasks, as the launcher and the workers' threads take them."""

    def __init__(self, portable: Sequence[bool]) -> None:
        self.results: dict[int, object] = {}
        # Set once no task is left for a worker.
        self.exhausted = threading.Event()
        self._for_anyone = deque(number for number, is_portable in enumerate(portable) if is_portable)
        self._for_launcher = deque(number for number, is_portable in enumerate(portable) if not is_portable)
        self._end, self._with_workers = len(portable), 0
        self._changed = threading.Condition()

    def for_worker(self) -> int | None:
        with self._changed:
            number = self._take(self._for_anyone)
            self._with_workers += number is not None
            return number

    def done_by_worker(self, number: int, result: object) -> None:
        with self._changed:
            self._with_workers -= 1
            self.results[number] = result
            self._changed.notify()

    def leave_to_launcher(self, number: int) -> None:
        with self._changed:
            self._with_workers -= 1
            self._for_launcher.append(number)
            self._changed.notify()

    def for_launcher(self) -> int | None:
        """None once every task has ended."""
        with self._changed:
            while True:
                for queue in (self._for_launcher, self._for_anyone):
                    if (number := self._take(queue)) is not None:
                        return number
                if not self._with_workers:
                    return None
                self._changed.wait()

    def drop_from(self, number: int) -> None:
        with self._changed:
            self._end = min(self._end, number)

    def _take(self, queue: deque[int]) -> int | None:
        while queue and queue[0] >= self._end:
            queue.popleft()
        number = queue.popleft() if queue else None
        if not self._for_anyone:
            self.exhausted.set()
        return number


class Pool:
    """Workers start only when a stage turns out to be long, or the input is large. Close it to end them.

    A task that fails in a worker, or whose worker dies, is done again by the launcher. So errors are always the
    launcher's own, and a job works even if only that process can run it.
    """

    def __init__(self, input_bytes: int) -> None:
        sizes = chosen_sizes()
        self._delay_s = sizes.pool_delay_s
        self._workers: list[WorkerProcess | None] = [None] * ((sizes.local_cores or usable_cores()) - 1)
        self._lock, self._is_closed = threading.Lock(), False
        # These are ready by the time that the launcher has imported Beam.
        for slot in range(min(len(self._workers), input_bytes // sizes.pool_bytes)):
            self._started(slot)

    def run(
        self, stage: Stage[Any, Any, Any, Any], tasks: Sequence[Any], work_here: Callable[[int, Any], object]
    ) -> list[object]:
        """`work_here` gives a task's result, or its Error. Tasks after a failed one get that too, unstarted."""
        queue = _Tasks(list(map(stage.is_portable, tasks)))
        slots = range(min(len(self._workers), len(tasks) - 1))
        pickled = pickle.dumps(stage) if slots else b""
        threads = [
            threading.Thread(target=self._serve, args=(slot, pickled, tasks, queue), daemon=True)
            for slot in slots
        ]
        failure = None
        try:
            for thread in threads:
                thread.start()
            while (number := queue.for_launcher()) is not None:
                queue.results[number] = work_here(number, tasks[number])
                if isinstance(queue.results[number], Error):
                    failure = queue.results[number]
                    queue.drop_from(number)
        finally:
            queue.drop_from(0)
            queue.exhausted.set()
        for thread in threads:
            thread.join()
        return [queue.results.get(number, failure) for number in range(len(tasks))]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for slot in range(len(self._workers)):
            self._kill(slot)

    def _serve(self, slot: int, stage: bytes, tasks: Sequence[object], queue: _Tasks) -> None:
        if self._workers[slot] is None and queue.exhausted.wait(self._delay_s):
            return
        if (worker := self._started(slot)) is None:
            return
        number = None
        try:
            while not worker.is_ready(_READY_POLL_S):
                if queue.exhausted.is_set():
                    return
            while (number := queue.for_worker()) is not None:
                try:
                    queue.done_by_worker(number, worker.work(stage, tasks[number]))
                except TaskFailedError:
                    queue.leave_to_launcher(number)
        except Exception:  # Whatever it was, the launcher must not wait for this worker.
            self._kill(slot)
            if number is not None:
                queue.leave_to_launcher(number)
            if not self._is_closed:
                run_warnings.log(
                    ["A worker process has died, perhaps for lack of memory. The others do its work."]
                )

    def _started(self, slot: int) -> WorkerProcess | None:
        with self._lock, suppress(OSError):  # The system may allow no more processes.
            if self._workers[slot] is None and not self._is_closed:
                self._workers[slot] = WorkerProcess()
        return self._workers[slot]

    def _kill(self, slot: int) -> None:
        with self._lock:
            if worker := self._workers[slot]:
                self._workers[slot] = None
                worker.kill()
