"""Looks a sample of a run's entities up in the table, for the ways in which Feast could miss them without an error."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.text import listed, quote
from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.event_time import format_ms
from slicebeam.bigtable._layout.feast import event_time
from slicebeam.bigtable._layout.feast.entity_key import HASH_DIGITS, HASH_PATTERN, HASHED_KEYS, EntityKey
from slicebeam.bigtable._layout.feast.layout import FAMILY, FeastLayout
from slicebeam.bigtable._layout.row_layout import Columns
from slicebeam.bigtable._table.reading import Cells, Selection, TableReader, column_name

# Feast writes this cell with every row.
_SELECTION = Selection([column_name(FAMILY, event_time.QUALIFIER.encode())])
_MOST_VIEWS, _MOST_FORMS = 4, 32
# The types that an entity of each type is most easily taken for.
_MISTAKEN = {
    "int32": ["int64", "string"],
    "int64": ["int32", "string"],
    "string": ["bytes"],
    "bytes": ["string"],
}
# Fewer entities than this may all be new by chance.
_TELLING_ROWS = 20
_YEAR_MICROS = 365 * 86_400_000_000


def find_traps(
    reader: TableReader, layout: FeastLayout, sample: Columns, run_ms: int | None, is_first_run: bool
) -> Iterator[str]:
    """Yields warnings. `run_ms` is None for a run that is meant to lie beneath newer cells."""
    key, rows = layout.key, len(sample[layout.key.fields[0]])
    own = Cells.concat(reader.read(key.render(sample), _SELECTION))
    times_ms = own.timestamps_us // 1000
    if run_ms is not None and (newer := int((times_ms > run_ms).sum())):
        yield (
            f"{newer:,} of {rows:,} sampled entities have cells from as late as {format_ms(int(times_ms.max()))}, "
            f"after this run's {format_ms(run_ms)}, and Feast goes on serving those. Stop `feast materialize` and any "
            "pushes to this view, and export with a later --as-of, or with none."
        )
    if is_first_run and len(own) and (others := _other_features(reader, layout, own.keys)):
        yield (
            f"sampled entities have features that this job does not write: {listed(others)}. Feast would serve "
            "their old values under the new event time, and fail when asked for them once an entity is removed. "
            "Add them to the job, unless the view no longer has them."
        )
    views = _first_views(reader)
    for difference, keys in islice(_other_forms(key, sample), _MOST_FORMS):
        if found := _first_found(reader, keys, [key.view.encode(), *views[:_MOST_VIEWS]]):
            yield (
                f"the table has sampled entities under keys made with {difference}, such as {quote(found)}. If Feast "
                "asks for those, it will not find this job's rows. Give the entities the types of Feast's join "
                'keys, and "key_version" that of its repository. Otherwise those rows are left over.'
            )
            return
    if is_first_run and rows >= _TELLING_ROWS and not len(own) and key.view.encode() in views:
        yield (
            f"the table has rows of the view {quote(key.view)}, but none for {rows:,} sampled entities. Unless all "
            "are new, check that the entities have the names and the types of Feast's join keys."
        )


def unit_warnings(layout: FeastLayout, sample: Columns) -> Iterator[str]:
    """Seconds and milliseconds, read as microseconds, all fall into 1970."""
    for name in dict.fromkeys(filter(None, [layout.ranked_by, *layout.config.timestamps])):
        times = arrays.to_numpy(arrays.flatten(sample[name]))
        if times.any() and ((times >= 0) & (times < _YEAR_MICROS)).all():
            yield (
                f"output {quote(name)} is read as microseconds, and all its sampled times are in 1970. If it counts "
                'seconds, give it an "expr" that multiplies by 1000000.'
            )


def _other_features(reader: TableReader, layout: FeastLayout, keys: pa.Array) -> list[str]:
    prefix = column_name(FAMILY, b"")
    columns = pc.unique(Cells.concat(reader.read(keys, Selection())).columns).to_pylist()
    found = {one.removeprefix(prefix).decode(errors="replace") for one in columns if one.startswith(prefix)}
    return sorted(found - {cell.qualifier for cell in layout.cells})


def _first_views(reader: TableReader) -> list[bytes]:
    """Views with the same entities share a table and their hashes, so each shows how Feast makes them."""
    with closing(reader.read(HASHED_KEYS, _SELECTION)) as stream:
        keys = Cells.concat(islice(stream, 1)).keys
    keys = keys.filter(pc.match_substring_regex(keys, HASH_PATTERN))
    return pc.unique(pc.binary_replace_slice(keys, 0, HASH_DIGITS + 1, b"")).to_pylist()


def _first_found(reader: TableReader, hashes: pa.Array, views: list[bytes]) -> bytes | None:
    keys = [pc.binary_replace_slice(hashes, HASH_DIGITS + 1, HASH_DIGITS + 1, view) for view in set(views)]
    found = Cells.concat(reader.read(pa.concat_arrays(keys), _SELECTION)).keys
    return min(found.to_pylist(), default=None)


def _other_forms(key: EntityKey, sample: Columns) -> Iterator[tuple[str, pa.Array]]:
    """What differs from the job, and the keys that this gives, without a view. The nearest forms come first."""
    own = {name: ValueType.of(sample[name]).name for name in key.fields if name not in key.timestamps}
    choices = islice(product(*([kind, *_MISTAKEN[kind]] for kind in own.values())), 4 * _MOST_FORMS)
    changes = [
        {name: kind for name, kind in zip(own, one, strict=True) if kind != own[name]} for one in choices
    ]
    for changed, version in product(sorted(changes, key=len), (key.version, 2 if key.version == 3 else 3)):
        differences = [f"{quote(name)} as {kind}" for name, kind in changed.items()]
        differences += [f"key_version {version}"] * (version != key.version)
        keys = replace(key, version=version, view="").render(_retyped(sample, changed)).drop_null()
        if differences and len(keys):
            yield " and ".join(differences), keys


def _retyped(sample: Columns, types: Mapping[str, str]) -> Columns:
    """A value that does not fit becomes null."""
    columns = dict(sample)
    for name, kind in types.items():
        columns[name] = sample[name].cast(ValueType(kind).arrow, safe=False)
        if kind == "int32":
            fits = np.equal(arrays.to_numpy(columns[name]), arrays.to_numpy(sample[name]))
            columns[name] = arrays.with_validity(columns[name], fits)
    return columns
