"""One feature view's rows: a cell for each feature and one for the event time, all with the run's timestamp."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import quote, suggest
from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.building import check_cell_names
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.feast import entity_key, event_time, values
from slicebeam.bigtable._layout.feast.config import FeastKeys
from slicebeam.bigtable._layout.row_layout import Cell, Columns, Fault, RowLayout
from slicebeam.bigtable._table.reading import KeyRange
from slicebeam.errors import JobError

FAMILY = "features"
_TIME = ValueType("int64")


@dataclass(frozen=True, kw_only=True)
class FeastLayout(RowLayout):
    key: entity_key.EntityKey
    config: FeastKeys = field(hash=False)
    # By qualifier.
    formats: Mapping[str, CellFormat] = field(hash=False)

    @property
    def ranked_by(self) -> str | None:
        return self.config.event_time

    def key_range(self, with_salt: bool = True) -> KeyRange:
        return entity_key.HASHED_KEYS

    def owns(self, keys: pa.Array, types: Mapping[str, ValueType]) -> NDArray[np.bool_]:
        view = "".join(f"\\x{byte:02x}" for byte in self.key.view.encode())
        return arrays.to_numpy(pc.match_substring_regex(keys, rf"{entity_key.HASH_PATTERN}{view}\z"))

    def format_of(self, cell: Cell, types: Mapping[str, ValueType]) -> CellFormat:
        return self.formats[cell.qualifier]

    def encoding_of(self, cell: Cell) -> str:
        return self.formats[cell.qualifier].encoding

    def deleting_outputs(self) -> tuple[str, ...]:
        return ()

    def describe(self, types: Mapping[str, ValueType]) -> dict[str, Any]:
        return super().describe(types) | {"feast": self.config.model_dump()}

    def _encode(self, cell: Cell, columns: Columns, run_ms: int) -> pa.Array:
        if cell.output is not None:
            return self.formats[cell.qualifier].encode(columns[cell.output])
        rows = len(columns[self.key.fields[0]])
        return self.formats[cell.qualifier].encode(arrays.from_numpy(np.full(rows, 1000 * run_ms)))

    def _time_faults(self, columns: Columns) -> Iterator[Fault]:
        own = [self.ranked_by] if self.ranked_by else []
        for name in own:
            for index in arrays.rows_where(~arrays.validity(columns[name])):
                yield Fault(
                    index, f"output {quote(name)} is null, and the event time needs it", "Fill it in."
                )
        for name in (*own, *self.config.timestamps):
            column = columns[name]
            is_scalar = ValueType.of(column).is_scalar
            times = arrays.to_numpy(column if is_scalar else column.flatten())
            outside = arrays.rows_where((times < event_time.FIRST_TIME) | (times > event_time.LAST_TIME))
            found = {index: int(times[index]) for index in outside}
            for index, time in (
                found if is_scalar else arrays.by_row(arrays.row_splits(column), found)
            ).items():
                reason = f"output {quote(name)} has the time {time}, and Feast reads only the years 1 to 9999"
                yield Fault(index, reason, "Correct the value, or convert it to microseconds.")


def cell_format(keys: FeastKeys, qualifier: str, kind: ValueType) -> CellFormat:
    if qualifier == event_time.QUALIFIER:
        return event_time.EventTimeFormat(kind, event_time.ISO_TIME)
    return values.FeatureFormat(kind, values.TIMESTAMP if qualifier in keys.timestamps else values.VALUE)


def build_feast_layout(types: Mapping[str, ValueType], keys: FeastKeys) -> FeastLayout:
    """The caller adds the place to any JobError."""
    for name, user in keys.named_outputs.items():
        if name not in types:
            raise JobError(f"{user} names {quote(name)}, which is not an output.\n{suggest(name, types)}")
    features = keys.features or [name for name in types if name not in (*keys.entities, keys.event_time)]
    _check_roles(keys, features)
    _check_types(keys, features, types)
    # The event time comes first: where its output is a feature too, the Reader takes this finer one.
    cells = [
        Cell(FAMILY, event_time.QUALIFIER, keys.event_time),
        *(Cell(FAMILY, one, one) for one in features),
    ]
    check_cell_names(cells)
    formats = {
        cell.qualifier: cell_format(keys, cell.qualifier, types[cell.output] if cell.output else _TIME)
        for cell in cells
    }
    config = keys.model_copy(update={"features": features})
    return FeastLayout(
        key=entity_key.EntityKey.of(keys),
        cells=tuple(cells),
        encoding=values.VALUE,
        config=config,
        formats=formats,
    )


def _check_roles(keys: FeastKeys, features: list[str]) -> None:
    if not features:
        raise JobError(
            "the entities and the event time are all the outputs, which leaves no feature.\nAdd an output."
        )
    if event_time.QUALIFIER in features:
        raise JobError(
            f"Feast keeps the event time in the cell {quote(event_time.QUALIFIER)}, so no feature can have that name.\n"
            'Make this output the "event_time", or rename it.'
        )
    for name in keys.entities:
        if keys.entities.count(name) > 1:
            raise JobError(f'"entities" names {quote(name)} twice.\nRemove one of the two.')
    for name in keys.timestamps:
        if name not in (*features, *keys.entities):
            raise JobError(
                f'"timestamps" names {quote(name)}, which is neither a feature nor an entity.\nRemove it there.'
            )


def _check_types(keys: FeastKeys, features: list[str], types: Mapping[str, ValueType]) -> None:
    def refused(role: str, name: str, remedy: str) -> JobError:
        return JobError(f"{role} {quote(name)} is {types[name]}, which Feast cannot take.\n{remedy}")

    in_micros = "Use a column of timestamps, or an int64 that counts microseconds from 1970."
    for name in keys.entities:
        if not types[name].is_scalar or types[name].name not in entity_key.ENTITY_TYPES:
            raise refused(
                "the entity", name, "Give it the type of its join key: int32, int64, string or bytes."
            )
    if keys.event_time and types[keys.event_time] != _TIME:
        raise refused("the event time", keys.event_time, in_micros)
    for name in keys.timestamps:
        if types[name].name != _TIME.name:
            raise refused("the timestamp", name, in_micros)
    for name in features:
        if types[name].name not in values.FIELDS:
            raise refused("the feature", name, 'Give it the type int64 under "outputs".')
