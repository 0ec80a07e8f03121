"""The keys under a query's `aggregate`. Reading a job imports this, so it needs no Arrow."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator
from pydantic_core import PydanticCustomError

from slicebeam._base.csv_options import Count, NonEmptyText
from slicebeam._base.job_keys import Keys

_Names = Annotated[
    list[NonEmptyText],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given,
        json_schema_input_type=list[NonEmptyText] | NonEmptyText,
    ),
]
# New output: old output.
_Renamed = dict[NonEmptyText, NonEmptyText]


class AggregateKeys(Keys):
    by: _Names
    """The outputs whose values make a group. With none, all rows are one group."""
    sum: _Renamed = Field(default={})
    """New output: the output to add up. It may be a vector."""
    mean: _Renamed = Field(default={})
    """New output: the output to average. It may be a vector."""
    min: _Renamed = Field(default={})
    """New output: the output whose least value it is."""
    max: _Renamed = Field(default={})
    """New output: the output whose greatest value it is."""
    count: NonEmptyText | None = None
    """A new output with the group's number of rows."""
    contributors: NonEmptyText | None = None
    """A new output with the group's number of distinct contributors."""
    contributor: NonEmptyText = "_file"
    """The output that tells who gave a row."""
    min_contributors: Count = 1
    """A group with fewer distinct contributors is suppressed."""

    @field_validator("sum", "mean", "min", "max", mode="before")
    @classmethod
    def _names_its_outputs(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise PydanticCustomError(
                "renamed", "Give the new output's name and then the old one's, as in {total: count}"
            )
        return given

    @field_validator("count", "contributors")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        """`contributors: 10` looks like a threshold, but would suppress nothing."""
        if name.isdecimal() or name.lower() in ("true", "false"):
            raise PydanticCustomError(
                "name", 'Give a name for the new output, such as "n". The threshold is "min_contributors"'
            )
        return name

    @property
    def measured(self) -> list[tuple[str, str, str]]:
        """The function, the new output and the old output of each."""
        functions = ("sum", "mean", "min", "max")
        return [(name, new, old) for name in functions for new, old in getattr(self, name).items()]

    @property
    def counts_contributors(self) -> bool:
        return self.contributors is not None or self.min_contributors > 1
