"""Runs steps without Beam, each at once."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

from slicebeam._steps.pool.pool import Pool
from slicebeam._steps.stage import Flow, In, Out, Result, Stage, Task
from slicebeam.errors import Error


@dataclass(frozen=True)
class _InlineFlow(Flow[In]):
    value: In
    pool: Pool

    def apply(self, id: str, function: Callable[[In], Out]) -> "_InlineFlow[Out]":
        return _InlineFlow(function(self.value), self.pool)

    def spread(self, stage: Stage[In, Task, Result, Out]) -> "_InlineFlow[Out]":
        def work(number: int, task: Task) -> Result | Error:
            try:
                return stage.work(task)
            except Error as error:
                return error

        with closing(stage):
            results: list[Any] = self.pool.run(stage, list(stage.plan(self.value)), work)
        for error in (result for result in results if isinstance(result, Error)):
            raise error
        return _InlineFlow(stage.gather(self.value, results), self.pool)


def run_inline(steps: Callable[[Flow[In]], Flow[Out]], given: In, pool: Pool | None = None) -> Out:
    """Without a pool, the steps get one of their own."""
    with nullcontext(pool) if pool else closing(Pool(0)) as used:
        ended = steps(_InlineFlow(given, used))
    assert isinstance(ended, _InlineFlow)
    return ended.value
