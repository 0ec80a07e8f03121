"""Keeps values out of what is said about the input. Any of them might be a key that ends up suppressed."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from slicebeam._base import run_warnings
from slicebeam._base.text import quote
from slicebeam._columns.batch import Batch, OnReject, Reject
from slicebeam._columns.types import Output
from slicebeam.errors import DataError
from slicebeam.query._interface.source import Shard, Source

_WITHHELD = "[withheld]"
_REMEDY = (
    "Correct the input. Values are withheld, since one may be a rare key: to see them, run `slicebeam check` with "
    "min_contributors set to 1."
)
# A value may be spelt as a name is. It follows one of these words, and a name does not.
_NOT_A_VALUE = "(?<!holds )(?<! is )(?<!the text )(?<!the blob )"
# From the first quote that is not a name's to the last quote of all, since a value may hold quotes itself.
_QUOTED = re.compile(r"""(?<!\w)["'].*["'](\.\.\.)?""")
# A library's words follow "Error:", or stand in brackets.
_OF_A_LIBRARY = re.compile(r"(?<=Error: ).*|(?<= \().*(?=\))")
# Any number may be a value, unless the word before or after it shows it to be a place or a count.
_NUMBER = re.compile(
    r"(?P<harmless>\b(line|record|row|offset|has|not) [\d,]+| [\d,]+ (B|bytes?|values?|rows?)\b)"
    r"|(?<= )(-?\d\S*[^\s,.]|-?\d|(-?inf|nan|true|false)\b)"
)


class _WithheldError(DataError):
    """An error whose values are withheld already."""


def withheld(cause: str, names: Collection[str]) -> str:
    """The cause without any value. The `names` of columns and outputs stay."""
    kept = [quote(name) for name in ("where", *names) if quote(name) in cause]
    for number, name in enumerate(kept):
        cause = re.sub(_NOT_A_VALUE + re.escape(name), f"\0{number}\0", cause)
    cause = _OF_A_LIBRARY.sub(_WITHHELD, _QUOTED.sub(_WITHHELD, cause))
    cause = _NUMBER.sub(lambda found: found["harmless"] or _WITHHELD, cause)
    return re.sub("\0([0-9]+)\0", lambda found: kept[int(found[1])], cause)


def _remedy(given: str, had_values: bool) -> str:
    """The remedy for a value may repeat it, and so may what a library says."""
    return _REMEDY if had_values or " says: " in given else given


@contextmanager
def withholding(names: Collection[str]) -> Iterator[None]:
    """Withholds the values in errors and warnings. Each starts with its place, which stays."""

    def reworded(message: str) -> str:
        place, colon, cause = message.partition(": ")
        return place + colon + withheld(cause, names)

    try:
        with run_warnings.collecting() as warnings:
            yield
    except _WithheldError as error:
        raise DataError(str(error)) from None
    except DataError as error:
        first, _, remedy = str(error).partition("\n")
        raise DataError(f"{reworded(first)}\n{_remedy(remedy, reworded(first) != first)}") from None
    finally:
        for topic, message in warnings.items():
            # A warning without a topic is its own, values and all.
            run_warnings.warn(reworded(message), None if topic == message else topic)


@dataclass(frozen=True)
class Withholding:
    source: Source

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.source.outputs

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        with withholding(self._names):
            return self.source.split(shard, shard_bytes)

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        def reworded(reject: Reject) -> None:
            reason = withheld(reject.reason, self._names)
            remedy = _remedy(reject.remedy, reason != reject.reason)
            try:
                on_reject(replace(reject, reason=reason, remedy=remedy, key=None))
            except DataError as error:
                raise _WithheldError(str(error)) from None

        batches = self.source.read(shard, reworded)
        while True:
            with withholding(self._names):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    @property
    def _names(self) -> set[str]:
        return {name for output in self.outputs for name in (output.name, output.column)}
