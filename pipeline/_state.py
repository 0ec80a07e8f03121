"""`state.json`, an output folder's commit point, and TensorFlow's pointer file, which follows it."""

import json
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from slicebeam import _files
from slicebeam.errors import DataError, JobError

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
    try:
        keys = json.loads(stored)
        version = keys.get("format_version") if isinstance(keys, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise JobError(
                f"{path}: this is format version {version}, and this Slicebeam reads up to {FORMAT_VERSION}.\n"
                "Upgrade Slicebeam."
            )
        return State.model_validate(keys)
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = ".".join(map(str, first["loc"])) + ": " + first["msg"]
        raise DataError(
            f"{path}: the file is damaged ({cause}).\n"
            "Restore it from a backup, or export to a new output folder, which starts over."
        ) from error
