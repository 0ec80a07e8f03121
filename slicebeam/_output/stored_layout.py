"""A `rows` entry as the manifest and the index store it, checked so that it can be trusted once it is read."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from slicebeam._base.csv_options import Count
from slicebeam._base.job_keys import TypeName
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.building import build_layout
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.event_time import EventTime
from slicebeam.bigtable._layout.feast.config import FeastKeys
from slicebeam.bigtable._layout.feast.layout import FeastLayout, build_feast_layout, cell_format
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.errors import JobError


class StoredCell(BaseModel):
    family: str
    qualifier: str
    output: str | None
    type: TypeName
    width: Count | None
    list: bool = Field(default=False, exclude_if=lambda is_list: not is_list)

    @property
    def value_type(self) -> ValueType:
        return ValueType(self.type, self.width, self.list)

    @property
    def name(self) -> str:
        return f"{self.family}:{self.qualifier}"


class StoredLayout(BaseModel):
    """What `RowLayout.describe` gives."""

    key: str
    key_types: dict[str, TypeName]
    salt: int | None
    timestamp: Literal["run"] | EventTime
    delete: bool
    encoding: Literal["binary", "text", "feast"]
    cells: list[StoredCell]
    feast: FeastKeys | None = Field(default=None, exclude_if=lambda keys: keys is None)

    def format_of(self, cell: StoredCell) -> CellFormat:
        if self.feast:
            return cell_format(self.feast, cell.qualifier, cell.value_type)
        return CellFormat(cell.value_type, self.encoding)

    def layout(self, types: dict[str, ValueType]) -> RowLayout:
        """Raises ValueError unless outputs of these types can fill it."""
        try:
            layout = build_feast_layout(types, self.feast) if self.feast else self._template_layout(types)
        except JobError as error:
            raise ValueError(str(error).partition(".\n")[0]) from error
        if layout.describe(types) != self.model_dump():
            raise ValueError("rows and types do not agree")
        return layout

    def _template_layout(self, types: dict[str, ValueType]) -> RowLayout:
        return build_layout(
            types,
            key=self.key,
            cells={cell.name: cell.output or "" for cell in self.cells} or None,
            encoding=self.encoding,
            salt=self.salt,
            time=None if self.timestamp == "run" else self.timestamp,
            delete=self.delete,
        )


def has_feast(layouts: Iterable[RowLayout]) -> bool:
    """A stored file with such an entry takes a later format version, so that no older release misreads it."""
    return any(isinstance(layout, FeastLayout) for layout in layouts)
