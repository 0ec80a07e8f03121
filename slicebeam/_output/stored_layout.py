"""A `rows` entry as the manifest and the index store it, checked so that it can be trusted once it is read."""

from typing import Literal

from pydantic import BaseModel, Field

from slicebeam._base.csv_options import Count
from slicebeam._base.job_keys import TypeName
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.building import build_layout
from slicebeam.bigtable._layout.event_time import EventTime
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.errors import JobError


class StoredCell(BaseModel):
    family: str
    qualifier: str
    output: str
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
    encoding: Literal["binary", "text"]
    cells: list[StoredCell]

    def layout(self, types: dict[str, ValueType]) -> RowLayout:
        """Raises ValueError unless outputs of these types can fill it."""
        try:
            layout = build_layout(
                types,
                key=self.key,
                cells={cell.name: cell.output for cell in self.cells} or None,
                encoding=self.encoding,
                salt=self.salt,
                time=None if self.timestamp == "run" else self.timestamp,
                delete=self.delete,
            )
        except JobError as error:
            raise ValueError(str(error).partition(".\n")[0]) from error
        if layout.describe(types) != self.model_dump():
            raise ValueError("rows and types do not agree")
        return layout
