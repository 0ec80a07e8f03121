"""`state.json`, an output folder's commit point, and TensorFlow's pointer file, which follows it."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from slicebeam import _files
from slicebeam.pipeline._versioned import read_versioned

FORMAT_VERSION = 1


class RunRecord(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # It becomes part of a path that we remove.
    run_id: str = Field(pattern=r"^[0-9A-Za-z][-0-9A-Za-z]*$")
    timestamp_ms: int


class State(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1]
    runs: tuple[RunRecord, ...]

    @property
    def latest(self) -> RunRecord | None:
        return self.runs[-1] if self.runs else None

    def has(self, run_id: str) -> bool:
        return any(run.run_id == run_id for run in self.runs)


def read_state(output: str) -> State:
    path = _state_path(output)
    return _parse(_files.read_if_present(path), path)


def update_state(output: str, change: Callable[[State], State]) -> State:
    """Applies `change` to the newest state, again if another writer comes between."""
    path = _state_path(output)
    while True:
        stored = _files.read_if_present(path)
        state = _parse(stored, path)
        changed = change(state)
        if changed == state or _files.replace_if(
            path, stored, changed.model_dump_json(indent=1).encode() + b"\n"
        ):
            return changed


def repair_pointer(output: str) -> None:
    """Makes `tf.train.load_checkpoint(output)` open the latest committed run."""
    path = _files.join(output, "checkpoint")
    while True:
        # Read before the state, so that a slow writer cannot put an older pointer over a newer one.
        stored = _files.read_if_present(path)
        latest = read_state(output).latest
        if latest is None:
            return
        pointer = f'model_checkpoint_path: "runs/{latest.run_id}/data.ckpt"\n'.encode()
        if stored == pointer or _files.replace_if(path, stored, pointer):
            return


def _state_path(output: str) -> str:
    return _files.join(output, "state.json")


def _parse(stored: bytes | None, path: str) -> State:
    if stored is None:
        return State(format_version=1, runs=())
    remedy = "Restore it from a backup, or export to a new output folder, which starts over."
    with read_versioned(path, FORMAT_VERSION, remedy, stored) as keys:
        return State.model_validate(keys)
