"""Reads a job file, applies `--set`, and words what is wrong with it."""

import os
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from slicebeam._base.mistakes import Location, first_mistake, kinds_at
from slicebeam._base.text import quote
from slicebeam._storage import filesystem
from slicebeam.errors import JobError
from slicebeam.pipeline._config import strict_yaml
from slicebeam.pipeline._config.job import CsvKeys, Job, JobFile, RowsKeys

_MAX_JOB_BYTES = 16 << 20
_DATA_NAME = re.compile(r"\.(parquet|csv|tsv|tfrecords?|ckpt|gz|zip)$", re.IGNORECASE)


def load_job(path: filesystem.StrPath, overrides: Mapping[str, object] | None = None) -> Job:
    """Reads and checks a job file. `overrides` is `--set`, as in `{"queries.0.source": "today/*"}`."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise JobError(f"the job is a {type(path).__name__}.\nGive the path of a YAML job file.")
    if not isinstance(overrides or {}, Mapping):
        raise JobError('the overrides are not a mapping.\nWrite them as {"queries.0.source": "today/*"}.')
    name = os.fspath(path)
    try:
        keys, lines = _read(name)
    except JobError:
        if not (os.path.isdir(name) or (_DATA_NAME.search(name) and filesystem.stat(name))):
            raise
        raise JobError(
            f"{name}: this is {'a folder' if os.path.isdir(name) else 'data'}, not a job file.\n"
            "Give the path of a YAML job file. `slicebeam init SOURCE > job.yaml` writes one."
        ) from None
    overridden = {_override(keys, key, value) for key, value in (overrides or {}).items()}
    folder = name.rpartition("/")[0] if filesystem.is_remote(name) else os.path.dirname(os.path.abspath(name))
    file = JobFile(name, folder, lines, overridden)
    try:
        job = Job.model_validate(keys)
    except ValidationError as invalid:
        raise file.error(*first_mistake(Job, invalid)) from None
    if (job.queries is None) == (job.plan is None):
        raise file.error((), 'a job needs either "queries" or "plan".\nGive exactly one of them.')
    for number, entry in enumerate(job.rows):
        for key, message in _entry_mistakes(job, entry):
            raise file.error(("rows", number, key), message)
    if job.sparse and not job.incremental:
        raise file.error(
            ("sparse",), 'each row may be applied to the table only once.\nAdd "incremental: true".'
        )
    for key in ("max_removed", "max_changed"):
        if job.checks and getattr(job.checks, key) is not None and not job.snapshot:
            raise file.error(
                ("checks", key),
                "only a snapshot job knows which rows it removes or changes.\n"
                'Add "snapshot: true", or use "max_row_change".',
            )
    for location, cause in _snapshot_conflicts(job) if job.snapshot else ():
        raise file.error(location, f'{cause}.\nRemove this, or "snapshot".')
    if job.publish and not job.snapshot:
        raise file.error(
            ("publish",), 'only a run with all of the rows can be published.\nAdd "snapshot: true".'
        )
    if job.snapshot and not job.rows:
        raise file.error(("snapshot",), 'the job has no rows, so it has no table.\nAdd a "rows" entry.')
    job._file = file
    return job


def _entry_mistakes(job: Job, entry: RowsKeys) -> Iterator[tuple[str, str]]:
    if entry.feast is None:
        if entry.key is None:
            yield "key", '"key" is missing.\nAdd it.'
        return
    for key in sorted(entry.model_fields_set - {"feast", "query", "duplicates"}):
        yield (
            key,
            "Feast's layout settles an entry's key, its cells and their times.\nRemove this, or \"feast\".",
        )
    if entry.feast.event_time and "duplicates" in entry.model_fields_set:
        yield "duplicates", "of an entity's rows, the one with the latest event time wins.\nRemove this."
    if job.publish:
        yield (
            "feast",
            'Feast\'s readers take the newest cells, and would not wait for a switch.\nRemove "publish".',
        )
    if job.snapshot and not entry.feast.event_time:
        yield (
            "feast",
            'with the run\'s time as its event time, every row would change in every snapshot.\nAdd "event_time".',
        )


def _snapshot_conflicts(job: Job) -> Iterator[tuple[Location, str]]:
    for key in ("sparse", "incremental"):
        if getattr(job, key):
            yield (key,), "such a job reads only what is new, and a snapshot needs all rows in every run"
    for number, keys in enumerate(job.rows):
        if keys.timestamp:
            yield ("rows", number, "timestamp"), "event time keeps a history, and a snapshot only the present"
        if keys.delete:
            yield ("rows", number, "delete"), "a snapshot removes the rows that have left its input by itself"
        if keys.duplicates == "unchecked":
            yield ("rows", number, "duplicates"), "a snapshot compares every key, and needs one row for each"


def _read(name: str) -> tuple[dict[str, Any], dict[Location, int]]:
    found = filesystem.stat(name)
    if found is not None and found.size > _MAX_JOB_BYTES:
        raise JobError(f"{name}: this is too large to be a job file.\nGive the path of a YAML job file.")
    keys, lines = strict_yaml.parse(filesystem.read_bytes(name), name)
    if not isinstance(keys, dict):
        raise JobError(
            f'{name}: this is not a job file.\nA job has "queries:" and "output:" at its top level.'
        )
    return keys, lines


def csv_options(given: Mapping[str, str]) -> dict[str, Any]:
    """A query's `csv` keys, from the command line."""
    place = ("queries", 0, "csv")
    keys = {key: _parsed(value, (*place, key), key) for key, value in given.items()}
    try:
        return CsvKeys.model_validate(keys).model_dump(exclude_unset=True)
    except ValidationError as invalid:
        location, mistake = first_mistake(CsvKeys, invalid)
        raise JobError(f"--csv {location[0]}: {mistake}") from None


def _override(keys: dict[str, Any], dotted: str, value: object) -> Location:
    node: Any = keys
    location: Location = ()
    parts = dotted.split(".")
    for depth, part in enumerate(parts, 1):
        step: str | int = part
        if isinstance(node, list):
            if not (part.isdecimal() and int(part) <= len(node)):
                raise JobError(
                    f"--set {dotted}: {quote(part)} is not an entry of that list.\n"
                    f"Use a number from 0 to {len(node)}, which adds one."
                )
            step = int(part)
            node += [None] * (step == len(node))
        elif isinstance(node, dict):
            node.setdefault(part, None)
        else:
            raise JobError(
                f"--set {dotted}: {quote(parts[depth - 2])} has no keys of its own.\nSet it whole."
            )
        location += (step,)
        if depth == len(parts):
            node[step] = _parsed(value, location, dotted)
        elif node[step] is None:
            node[step] = (
                [] if any(typing.get_origin(kind) is list for kind in kinds_at(Job, location)) else {}
            )
        node = node[step]
    return location


def _parsed(value: object, location: Location, dotted: str) -> Any:
    """Text stays text, as `{id}` must for a key, unless the key holds a list or a mapping."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value == "null":
        return None
    if isinstance(value, str) and value.startswith(("{", "[")) and str not in kinds_at(Job, location):
        return strict_yaml.parse(value, f"--set {dotted}")[0]
    return value
