"""The keys of a `rows` entry's `feast`."""

from typing import Annotated

from pydantic import Field

from slicebeam._base.csv_options import NonEmptyText
from slicebeam._base.job_keys import Keys


class FeastKeys(Keys):
    # At four bytes a character, the row key stays within Bigtable's limit.
    view: Annotated[str, Field(min_length=1, max_length=1_000)]
    """The feature view's name."""
    entities: Annotated[list[NonEmptyText], Field(min_length=1)]
    """The outputs that hold the join keys, under the join keys' names."""
    event_time: NonEmptyText | None = None
    """The output that holds each row's event time, in microseconds. Default: the run's time."""
    features: Annotated[list[NonEmptyText], Field(min_length=1)] | None = None
    """Default: every other output."""
    timestamps: list[NonEmptyText] = Field(default=[])
    """The features and entities that are Feast's UnixTimestamp. Their outputs are in microseconds."""
    key_version: Annotated[int, Field(ge=2, le=3)] = 3
    """The repository's entity_key_serialization_version."""

    @property
    def named_outputs(self) -> dict[str, str]:
        """Each output that these keys name, and which of them does."""
        return {
            **dict.fromkeys(self.timestamps, '"timestamps"'),
            **dict.fromkeys(self.features or (), '"features"'),
            **({self.event_time: '"event_time"'} if self.event_time else {}),
            **dict.fromkeys(self.entities, '"entities"'),
        }
