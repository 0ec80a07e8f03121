"""Runs a graph and brings back its outcome. Beam is imported only once there are flags to check or work to do."""

import uuid
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from slicebeam import _files

if TYPE_CHECKING:
    from slicebeam.pipeline._beam import BeamRunner


class Runner:
    def __init__(self, flags: Sequence[str] = (), own_flags: Sequence[str] = ()) -> None:
        self._flags, self._own_flags = flags, own_flags
        self.is_local = not flags or self._beam.is_local

    @cached_property
    def _beam(self) -> "BeamRunner":
        from slicebeam.pipeline._beam import BeamRunner

        return BeamRunner(self._flags, self._own_flags)

    def run(self, start: object, graph: Callable[[Any], Any], scratch: str, input_bytes: int) -> Any:
        """Sends one descriptor down the graph, which must end in something that JSON can hold."""
        from slicebeam.transforms._stage import from_descriptor, load_outcome

        path = _files.join(scratch, f"outcome-{uuid.uuid4().hex}.json")
        with _files.explained():
            self._beam.run(lambda pipeline: from_descriptor(pipeline, start, graph, path), input_bytes)
        return load_outcome(path)
