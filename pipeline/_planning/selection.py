"""What a run reads of each query: the part of its input that is ready, and that no committed run has read."""

import os
import re
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import takewhile

from google.protobuf.any_pb2 import Any as Token

from slicebeam._base.file_tokens import TOKEN_TYPE
from slicebeam._base.text import plural, quote
from slicebeam._columns.crc import crc32c
from slicebeam._output.state import State
from slicebeam._output.tokens import SavedTokens, read_tokens
from slicebeam._storage import filesystem
from slicebeam.errors import UnavailableError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._config.places import output_folder, warn_of_links
from slicebeam.pipeline._planning import run_time
from slicebeam.pipeline._planning.queries import (
    NoInputError,
    Query,
    find_inputs,
    read_queries,
)
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query import fuse_example_selector
from slicebeam.query._connectors import resume
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._connectors.ready import split_ready
from slicebeam.query._interface.connector import Connector
from slicebeam.query._interface.source import InputFile

_DATE = re.compile(r"(?<!\d)(19|20)\d\d[-/_]?(0[1-9]|1[0-2])[-/_]?([0-2]\d|3[01])(?!\d)|\b(date|day|dt)=")


@dataclass(frozen=True)
class SelectedInput:
    inputs: Connector
    naming: resume.Naming = field(default_factory=resume.Naming)
    # What the token will be once the run commits. None for files, whose token the workers make.
    next_token: Token | None = None
    # The files that are read again, each with its name in the token.
    changed: dict[InputFile, bytes] = field(default_factory=dict)
    touched: list[resume.Consumed] = field(default_factory=list)
    waiting: list[InputFile] = field(default_factory=list)
    is_dated: bool = False
    # What the run's token is to hold besides the files that it reads, such as a table's version.
    noted: bytes = b""


def select_inputs(
    job: Job, state: State, options: RunOptions
) -> tuple[list[Query], list[SelectedInput], SavedTokens]:
    """The queries, what a run would read of each, and what the earlier runs saved. This writes nothing."""
    output, queries = output_folder(job), read_queries(job)
    saved = (
        read_tokens(output, state.tokens) if job.incremental and not options.full_refresh else SavedTokens()
    )
    resumes = job.incremental and not options.full_refresh and not options.backfill
    warn_of_links(job, [query.selector.collection_uri for query in queries])
    own = tuple(filesystem.join(output, name) for name in ("runs/", "tokens/", "state.json"))
    selections = []
    for index, query in enumerate(queries):
        token = saved.tokens[index] if index < len(saved.tokens) else Token()
        selections.append(_select(job, query, options.as_of, token if resumes else None))
        if any(file.path.startswith(own) for file in selections[-1].inputs.files):
            raise job._file.error(
                query.location, f"the source includes the job's own output, {output}.\nKeep the two apart."
            )
    return queries, selections, saved


def _select(job: Job, query: Query, as_of: datetime | None, token: Token | None) -> SelectedInput:
    """`token` is None for a run that reads everything, and empty for the first that does not."""
    source = query.selector.collection_uri
    selector = _fused(query.selector, token) if token and token.type_url else deepcopy(query.selector)
    selector.collection_uri = run_time.fill_dates(source, as_of)
    has_fields = selector.collection_uri != source
    fixed = _fixed_folder(job, source)
    labels = {name: run_time.fill_dates(path, as_of) for name, path in (query.spec.labels or {}).items()}
    if labels and job.incremental:
        raise job._file.error(
            (*query.location, "labels"),
            'an incremental job would not notice new labels.\nReplace "incremental" with "snapshot: true".',
        )
    spec = replace(
        query.spec, source=selector.collection_uri, as_of=as_of, labels=labels, is_dated=has_fields
    )
    try:
        # A folder that files are still to arrive in, or have been cleared from, is no mistake.
        inputs = find_inputs(
            job, replace(query, selector=selector, spec=spec), token is not None and _may_fill(fixed)
        )
    except NoInputError as error:
        # A day's folder that has not arrived, or a source that is not mounted, is no mistake in the job.
        if has_fields or (token and token.type_url):
            raise UnavailableError(str(error)) from error
        raise
    if query.ready:
        with job._file.blaming(*query.location, "ready"):
            inputs = inputs.for_markers()
    if not isinstance(inputs, FileConnector):
        return _resumed(job, query, inputs, selector)
    files, waiting = inputs.files, list[InputFile]()
    if query.ready:
        files, waiting = split_ready(files, query.ready, partial(matching_files, spec))
        if token is None and not files:
            raise UnavailableError(
                f"{job._file.resolve(selector.collection_uri)}: {plural(len(waiting), 'file')} found, and none in "
                f"a folder with {quote(query.ready)}.\nRun again when they are complete."
            )
    inputs = replace(inputs, files=files)
    folder = inputs.folder or fixed
    root, prefix = (fixed, folder.removeprefix(fixed)) if has_fields else (folder, "")
    origin = crc32c(os.fsencode(root.removeprefix(job._file.folder)))
    naming = resume.Naming(_last_partitions(root), prefix, origin)
    is_dated = has_fields or any(_DATE.search(file.name) for file in files[:1] + files[-1:])
    if token is None or token.type_url != TOKEN_TYPE:
        unread = inputs.all_unread(naming)
    else:
        used = None if query.declared is None else {one.column for one in query.declared}
        unread = inputs.unread(selector, naming, used)
    inputs = replace(inputs, files=unread.files)
    return SelectedInput(
        inputs, naming, None, unread.changed, unread.touched, waiting, is_dated, unread.noted
    )


def _resumed(job: Job, query: Query, inputs: Connector, selector: ExampleSelector) -> SelectedInput:
    if not job.incremental:
        return SelectedInput(inputs, next_token=Token())
    with job._file.blaming(*query.location):
        unread, following = inputs.resume(selector)
    return SelectedInput(unread, next_token=following)


def _last_partitions(folder: str) -> str:
    """The folders named `key=value` in which this one ends, each with its slash."""
    names = takewhile(lambda name: "=" in name, reversed(folder.split("/")[:-1]))
    return "".join(f"{name}/" for name in reversed(list(names)))


def _may_fill(folder: str) -> bool:
    # An object store has no empty folders.
    return filesystem.is_remote(folder) or os.path.isdir(folder)


def _fused(selector: ExampleSelector, token: Token) -> ExampleSelector:
    return ExampleSelector.FromString(
        fuse_example_selector(selector.SerializeToString(), token.type_url, token.value)
    )


def _fixed_folder(job: Job, source: str) -> str:
    """The source up to its first date or wildcard, ending in a slash."""
    fixed, *varying = re.split(r"\{as_of|[*?]", source, maxsplit=1)
    return filesystem.join(job._file.resolve(fixed[: fixed.rfind("/") + 1] if varying else fixed), "")
