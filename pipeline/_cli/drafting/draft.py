"""A first job for a source: their outputs, and a row key that is tried on every row."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from slicebeam._base.text import plural, quote
from slicebeam._columns.batch import Batch, Reject
from slicebeam._columns.types import FILE_COLUMN, ROW_COLUMN, Output, ValueType
from slicebeam._steps.progress import Watcher
from slicebeam._steps.statistics import Statistics, add_columns
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.template_layout import TemplateLayout
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX, reserved_names
from slicebeam.errors import DataError
from slicebeam.pipeline._cli import hot_keys
from slicebeam.pipeline._cli.drafting.key_search import SEPARATOR, KeySearch
from slicebeam.pipeline._cli.drafting.row_hashes import RowHashes
from slicebeam.pipeline._cli.drafting.stored_columns import read_all, stored_columns
from slicebeam.pipeline._cli.terminal import at_most
from slicebeam.query._interface.connector import Connector
from slicebeam.query._interface.file_format import ColumnTypes, Unusable
from slicebeam.query._interface.source import Declared
from slicebeam.query._sources.implicit import IMPLICIT_TYPES

PLACE_FIELDS = (FILE_COLUMN, ROW_COLUMN)
# YAML allows a key 1,024 characters, escapes included.
_NAME_LENGTH = 100
_SHOWN_COLUMNS = 12


@dataclass
class Tally:
    """How many rows have some fault, and the first of them."""

    count: int = 0
    first: Reject | None = None

    def add(self, reject: Reject) -> None:
        self.count, self.first = self.count + 1, self.first or reject


@dataclass
class Draft:
    outputs: list[Output]
    # By column: the reason, which continues a sentence about it.
    left_out: dict[str, str]
    key: KeyTemplate = field(init=False)
    rows: int = 0
    statistics: dict[str, Statistics] = field(default_factory=dict)
    rejects: Tally = field(default_factory=Tally)
    # Only a key that the user gave can have these two.
    bad_keys: Tally = field(default_factory=Tally)
    repeated_keys: int = 0
    hot_spot: str | None = None


def draft_job(connector: Connector, key: KeyTemplate | None, watcher: Watcher) -> Draft:
    watcher.start("Reading", None)
    draft = Draft(*_choose_outputs(stored_columns(connector)))
    if not draft.outputs:
        path = next((file.path for file in connector.files if file.size), connector.address)
        raise _nothing_to_export(path, connector.kind, draft.left_out)
    types = {output.name: output.type for output in draft.outputs}
    if key:
        key.check(types | {name: ValueType(kind) for name, kind in IMPLICIT_TYPES.items()})
    source = connector.open(list(map(Declared.of, draft.outputs)), aligned=True, implicit=PLACE_FIELDS)
    head: Mapping[str, pa.Array] = {}

    def batches() -> Iterator[Batch]:
        nonlocal head
        for batch in read_all(source, connector.files, draft.rejects.add):
            head, draft.rows = head or batch.columns, draft.rows + batch.rows
            add_columns(draft.statistics, batch.columns)
            watcher.advance(batch.rows)
            yield batch

    with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder:
        if key:
            _try_key(draft, key, batches(), RowHashes(folder))
        draft.key = key or _propose_key(types, batches(), RowHashes(folder))
    if draft.rejects.first and not draft.rows:
        raise draft.rejects.first.error()
    if head:
        keys = draft.key.render(head).drop_null()[: hot_keys.SAMPLED_KEYS].to_pylist()
        draft.hot_spot = hot_keys.hot_spot(draft.key, keys, head[draft.key.fields[0]])
    return draft


def draft_warnings(draft: Draft) -> list[str]:
    warnings = []
    if first := draft.rejects.first:
        warnings.append(
            f"The job sets aside {plural(draft.rejects.count, 'bad record')} with max_rejected. "
            f"The first is {first.place}: {first.reason}."
        )
    if first := draft.bad_keys.first:
        warnings.append(
            f"The key {quote(draft.key.text)} is unusable in {plural(draft.bad_keys.count, 'row')}. "
            f"The first is {first.place}: {first.reason}. Change the key, or raise max_rejected."
        )
    if draft.repeated_keys:
        warnings.append(
            f"The key {quote(draft.key.text)} is not unique: an earlier row's key recurs in "
            f'{plural(draft.repeated_keys, "row")}. Add an output to it, or set "duplicates: last".'
        )
    return warnings


def _nothing_to_export(path: str, format: str, left_out: Mapping[str, str]) -> DataError:
    if not left_out:
        return DataError(
            f"{path}: read as {format}, there is nothing to export.\n"
            "Give files that hold rows, or name their --format."
        )
    reasons = [f"column {quote(name)} {reason}" for name, reason in left_out.items()]
    return DataError(
        f"{path}: read as {format}, there is nothing to export: {'; '.join(at_most(reasons, _SHOWN_COLUMNS))}.\n"
        "Store a column of numbers, bools, strings or lists in every file."
        + (
            " If the files have no header, name their columns, as in --csv 'names=[id, color]'."
            if format == "csv"
            else ""
        )
    )


def _choose_outputs(columns: ColumnTypes) -> tuple[list[Output], dict[str, str]]:
    outputs, left_out = [], {}
    taken = {*columns, *PLACE_FIELDS}
    reserved = dict(
        reserved_names({name: kind for name, kind in columns.items() if isinstance(kind, ValueType)})
    )
    for column, kind in columns.items():
        if isinstance(kind, Unusable):
            left_out[column] = kind.reason
        elif not column or "\0" in column or column in PLACE_FIELDS:
            left_out[column] = "has a name that a job cannot refer to"
        else:
            name = re.sub(r"[{}:]", "_", column)[:_NAME_LENGTH]
            if name.endswith(VALID_SUFFIX) or name in reserved:
                name = "_".join(name.rsplit("/", 1))
            stem, number = name, 1
            while name != column and name in taken:
                name = f"{stem}_{(number := number + 1)}"
            taken.add(name)
            # A cell holds several strings only as a list.
            outputs.append(
                Output(
                    name, column, ValueType(kind.name, is_list=True) if kind.is_text and kind.width else kind
                )
            )
    return outputs, left_out


def _propose_key(types: Mapping[str, ValueType], batches: Iterator[Batch], hashes: RowHashes) -> KeyTemplate:
    search = KeySearch(types, hashes)
    for batch in batches:
        search.add(batch.columns)
    return KeyTemplate(SEPARATOR.join(f"{{{name}}}" for name in search.fields() or PLACE_FIELDS))


def _try_key(draft: Draft, key: KeyTemplate, batches: Iterator[Batch], hashes: RowHashes) -> None:
    layout = TemplateLayout(key, (), "binary")
    for batch in batches:
        faults = layout.faults(batch.columns, layout.keys(batch.columns))
        for fault in faults:
            draft.bad_keys.add(Reject(batch.place(fault.index), fault.reason, fault.remedy))
        hashes.append(0, layout.keys(batch.without([fault.index for fault in faults]).columns))
    draft.repeated_keys = sum(map(len, hashes.repeats([0])))
