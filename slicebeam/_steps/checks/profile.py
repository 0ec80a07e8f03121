"""What the checks know of a run: its outputs' types, lengths and statistics. The manifest keeps it for the next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from slicebeam._columns.types import ValueType
from slicebeam._output.manifest import Manifest
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.statistics import Statistics
from slicebeam.checkpoint._chunks.list_pieces import SPLITS_SUFFIX, VALUES_PIECE, VALUES_SUFFIX
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class OutputProfile(NamedTuple):
    type: ValueType
    rows: int
    # None if an earlier run's manifest does not tell. Of such a run, only nulls and NaNs are filled in.
    statistics: Statistics | None
    # How many values the lists of a list output have.
    values: int = 0

    @property
    def null_share(self) -> Fraction | None:
        return Fraction(self.statistics.nulls, self.rows) if self.statistics and self.rows else None

    @property
    def missing_share(self) -> Fraction | None:
        """Of the values, those that are null or NaN."""
        if self.null_share is None or self.statistics is None:
            return None
        if self.type.is_list:
            return self.null_share + (1 - self.null_share) * Fraction(self.statistics.nans, self.values or 1)
        return self.null_share + Fraction(self.statistics.nans, self.rows * (self.type.width or 1))

    def describe(self) -> dict[str, Any]:
        """Its entry in the manifest's `stats`, which is strict JSON."""
        found = self.statistics or Statistics()
        return {
            "nulls": found.nulls,
            "nans": found.nans,
            "infinities": found.infinities,
            "min": as_stored(found.least, self.type) if found.has_finite else None,
            "max": as_stored(found.greatest, self.type) if found.has_finite else None,
        }


Profile = Mapping[str, OutputProfile]


def as_stored(number: float, kind: ValueType) -> float:
    """Rounded to the type, in its shortest decimal: a `float` that was written as 0.1 is not above 0.1."""
    if kind.name == "float" and abs(number) <= _LARGEST_FLOAT:
        return float(str(np.float32(number)))
    return number if kind.is_integer else float(number)


def profile_of(dataset: Dataset) -> Profile:
    return {
        name: OutputProfile(
            kind,
            dataset.lengths[name],
            dataset.statistics.get(name, Statistics()),
            dataset.lengths[name + VALUES_PIECE],
        )
        for name, kind in dataset.types.items()
        if name != dataset.deleted_ids
    }


def stored_profile(manifest: Manifest) -> Profile:
    tensors, profile = dict(manifest["tensors"]), {}
    for name, stats in manifest["stats"].items():
        if name not in tensors and {name + SPLITS_SUFFIX, name + VALUES_SUFFIX} <= tensors.keys():
            splits, values = tensors.pop(name + SPLITS_SUFFIX), tensors.pop(name + VALUES_SUFFIX)
            tensors.pop(name + VALID_SUFFIX, None)
            profile[name] = OutputProfile(
                ValueType(values["type"], is_list=True),
                sum(splits["shape"]) - 1,
                Statistics(stats["nulls"], stats["nans"]),
                sum(values["shape"]),
            )
    deleted_ids = manifest["sparse"] and f"{manifest['sparse']['name']}/deleted"
    validities = {name + VALID_SUFFIX for name in tensors}
    for name, tensor in tensors.items():
        if name == deleted_ids or name in validities or not tensor["shape"]:
            continue
        statistics = None
        if stats := manifest["stats"].get(name):
            statistics = Statistics(stats["nulls"], stats["nans"])
        elif name + VALID_SUFFIX not in tensors:  # So it had no nulls.
            statistics = Statistics()
        rows, *width = tensor["shape"]
        profile[name] = OutputProfile(ValueType(tensor["type"], *width[:1]), rows, statistics)
    return profile


@dataclass(frozen=True)
class Baseline:
    """The published run, with which this one is compared."""

    rows: int
    # None if its manifest is gone.
    profile: Profile | None
    # Whether it read its whole source, and not only what was new.
    is_whole: bool

    def query_rows(self, own: Collection[str], of_run: Collection[str], queries: int) -> int | None:
        """The rows that the query with these outputs had. Queries may have been added or reordered since."""
        if self.profile is None:
            return self.rows if queries == 1 else None
        # A query that has lost or renamed all its outputs is the one whose outputs are gone.
        names = self.profile.keys() & own or self.profile.keys() - of_run
        return max((self.profile[name].rows for name in names), default=None)


@dataclass(frozen=True)
class QueryProfile:
    number: int
    # Its name or number, as messages give it. Empty in a job with one query.
    label: str
    rows: int
    rows_before: int | None
    outputs: Profile
    # Whether an incremental run had nothing new for it.
    is_idle: bool
