"""The two shapes of a step: a function on one worker, and a `Stage` on many.

Steps pass each other small descriptors, which name files and hold totals. The rows stay in the files.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

In = TypeVar("In")
Task = TypeVar("Task")
Result = TypeVar("Result")
Out = TypeVar("Out")


class Stage(ABC, Generic[In, Task, Result, Out]):
    """One worker plans tasks, any workers do them, and one gathers their results.

    A stage is pickled before it is used. A runner may run any task twice, and keep the result of either attempt.
    """

    # Names the stage in a runner's page, in progress reports and in tests.
    id: str
    # A worker's runner may set this, to learn while a task runs how many seconds a table has held it back.
    on_throttled: Callable[[float], None] | None = None

    def __init__(self, scratch: str) -> None:
        # A folder that every worker can reach, and that is removed when the run has ended.
        self.scratch = scratch

    @abstractmethod
    def plan(self, given: In) -> Iterable[Task]: ...

    @abstractmethod
    def work(self, task: Task) -> Result: ...

    @abstractmethod
    def gather(self, given: In, results: list[Result]) -> Out:
        """`results` are in the order of their tasks."""

    def counters(self, result: Result) -> Mapping[str, int]:
        """What a task adds to the runner's counters. These are only for display: the manifest counts results."""
        return {}

    def is_portable(self, task: Task) -> bool:
        """Whether a local run may give the task to another process than the launcher."""
        return True

    def close(self) -> None:
        """Releases what a worker has kept from one task to the next. More tasks may follow."""


class Flow(ABC, Generic[In]):
    """A descriptor on its way through steps. It is a PCollection in a Beam graph, or a value in this process."""

    @abstractmethod
    def apply(self, id: str, function: Callable[[In], Out]) -> "Flow[Out]": ...

    @abstractmethod
    def spread(self, stage: Stage[In, Task, Result, Out]) -> "Flow[Out]": ...
