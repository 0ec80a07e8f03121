"""Tells an ExampleQueryResult from a tf.Example. Both are a map, in field 1, from names to lists of a kind:

kind      1        2        3        4 to 7
result    int32    int64    bool     float, double, string, bytes
Example   bytes    float    int64

So the text "abc" is also the int32s 97, 98 and 99, and the only proof is an encoding that one of them never writes.
"""

import re
from collections.abc import Iterator, Mapping

from slicebeam._columns.wire import DELIMITED, FIXED32, VARINT, Buffer, WireError, find_field, read_fields

RESULTS, EXAMPLE = "results", "tfexample"
BOTH = frozenset({RESULTS, EXAMPLE})

# No writer pads a varint with a final zero, or makes one longer than its type needs.
_INT32S = re.compile(
    rb"(?:[\x00-\x7f]|[\x80-\xff]{1,3}[\x01-\x7f]|[\x80-\xff]{4}(?:[\x01-\x07]|[\xf8-\xff]\xff{4}\x01))++"
)
_INT64S = re.compile(rb"(?:[\x00-\x7f]|[\x80-\xff]{1,8}[\x01-\x7f]|[\x80-\xff]{9}\x01)++")
_BOOLS = re.compile(rb"[\x00\x01]++")
_PACKED_RESULTS = {1: _INT32S, 2: _INT64S, 3: _BOOLS}
# By kind and declared type. A result's vector is never converted, so its type is the declared one.
_SETTLED_BY_TYPE = {
    **dict.fromkeys([(1, "int32"), (2, "int64"), (2, "uint64")], RESULTS),
    **dict.fromkeys([(1, "string"), (1, "bytes"), (2, "float"), (2, "double")], EXAMPLE),
    **dict.fromkeys([(3, "int32"), (3, "int64"), (3, "uint64")], EXAMPLE),
}


def readings(record: bytes, declared: Mapping[bytes, str]) -> frozenset[str]:
    """The formats that may have written the record: none if it is damaged or holds no values.

    Where its bytes allow both, the types that are `declared` for its columns decide.
    """
    try:
        fields = list(read_fields(record))
        if any(_only_in_results(*field) for field in fields):
            return frozenset({RESULTS})
        lists = [one for number, _, content in fields if number == 1 for one in _lists(content)]
        if any(kind > 3 for _, kind, _ in lists):
            return frozenset({RESULTS})
        lists = [one for one in lists if one[2]]
        possible = BOTH.intersection(*(_list_readings(kind, values) for _, kind, values in lists))
    except WireError:
        return frozenset()
    if possible != BOTH:
        return possible
    if any(number == 2 and wire == DELIMITED for number, wire, _ in fields):  # These are feature lists.
        return frozenset({EXAMPLE})
    settled = {_SETTLED_BY_TYPE.get((kind, declared.get(name, "")), "") for name, kind, _ in lists} & BOTH
    return frozenset(settled or (BOTH if lists else ()))


def _only_in_results(number: int, wire: int, content: Buffer) -> bool:
    if number != 2 or wire != DELIMITED:
        return number == 3
    # The stats, unless it has the lists of a tf.SequenceExample.
    return all(field[:2] != (1, DELIMITED) for field in read_fields(content))


def _lists(entries: Buffer) -> Iterator[tuple[bytes, int, Buffer]]:
    for _, _, entry in read_fields(entries):
        for kind, _, values in read_fields(find_field(entry, 2)):
            yield bytes(find_field(entry, 1)), kind, values


def _list_readings(kind: int, values: Buffer) -> set[str]:
    fields = read_fields(values)
    _, wire, content = next(fields)
    if wire == VARINT:
        return set(BOTH if kind == 3 and _BOOLS.fullmatch(content) else [EXAMPLE if kind == 3 else RESULTS])
    if wire != DELIMITED:
        return {EXAMPLE} if (kind, wire) == (2, FIXED32) else set()
    # Numbers are written as one run, and strings as one field each.
    is_result = (
        kind in _PACKED_RESULTS and _PACKED_RESULTS[kind].fullmatch(content) and not next(fields, None)
    )
    is_example = kind != 2 or len(content) % 4 == 0
    return {name for name, fits in ((RESULTS, is_result), (EXAMPLE, is_example)) if fits}
