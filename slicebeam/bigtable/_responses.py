"""Reads MutateRows responses, with no loop over the entries unless one of them failed.

    MutateRowsResponse   1 entries, 3 rate_limit_info
    Entry                1 index, 2 status
    Status               1 code, 2 message
    RateLimitInfo        1 period (1 seconds, 2 nanos), 2 factor

Protobuf merges the occurrences of a message field that is not repeated. Declaring `entries` that way, and
`index` and `code` as repeated, makes the parser itself gather all indices in one list and all codes in another.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

from slicebeam.bigtable._pacing import Advice

_Field = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class Failure:
    index: int
    code: int
    message: str


def _response_class(gathered: bool) -> Any:
    outer, inner = _Field.LABEL_REPEATED, _Field.LABEL_OPTIONAL
    if gathered:
        outer, inner = inner, outer
    file = descriptor_pb2.FileDescriptorProto(name="response.proto", syntax="proto3")
    response, entry, status = (file.message_type.add(name=name) for name in ("Response", "Entry", "Status"))
    response.field.add(name="entries", number=1, label=outer, type=_Field.TYPE_MESSAGE, type_name=".Entry")
    entry.field.add(name="index", number=1, label=inner, type=_Field.TYPE_INT64)
    entry.field.add(name="status", number=2, type=_Field.TYPE_MESSAGE, type_name=".Status")
    status.field.add(name="code", number=1, label=inner, type=_Field.TYPE_INT32)
    status.field.add(name="message", number=2, type=_Field.TYPE_BYTES)
    limit, period = (file.message_type.add(name=name) for name in ("Limit", "Period"))
    response.field.add(name="limit", number=3, type=_Field.TYPE_MESSAGE, type_name=".Limit")
    limit.field.add(name="period", number=1, type=_Field.TYPE_MESSAGE, type_name=".Period")
    limit.field.add(name="factor", number=2, type=_Field.TYPE_DOUBLE)
    period.field.add(name="seconds", number=1, type=_Field.TYPE_INT64)
    period.field.add(name="nanos", number=2, type=_Field.TYPE_INT32)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Response"))


_Response, _GatheredResponse = _response_class(gathered=False), _response_class(gathered=True)


def read_response(response: bytes) -> tuple[NDArray[np.int64], list[Failure], Advice | None]:
    """The indices of the entries that were written, the entries that failed, and the load to aim for."""
    parsed = _Response.FromString(response)
    entries, advice = parsed.entries, _advice(parsed.limit)
    gathered = _GatheredResponse.FromString(response).entries
    if not any(gathered.status.code):
        # An index of 0 is left out on the wire.
        indices = np.zeros(len(entries), np.int64)
        indices[: len(gathered.index)] = gathered.index[:]
        return indices, [], advice
    written = [entry.index for entry in entries if not entry.status.code]
    failures = [
        Failure(entry.index, entry.status.code, entry.status.message.decode(errors="replace"))
        for entry in entries
        if entry.status.code
    ]
    return np.array(written, np.int64), failures, advice


def _advice(limit: Any) -> Advice | None:
    period_s = limit.period.seconds + limit.period.nanos / 1e9
    return Advice(period_s, limit.factor) if period_s > 0 and 0 < limit.factor < math.inf else None
