"""Reads fields of a file source's resumption token, so that code which stores tokens need not import `query`."""

from collections.abc import Sequence

from slicebeam.protos.tokens_pb2 import ConsumedFiles

TOKEN_TYPE = f"type.googleapis.com/{ConsumedFiles.DESCRIPTOR.full_name}"


def names_read(token: bytes) -> Sequence[bytes]:
    return ConsumedFiles.FromString(token).read.name


def count_opened(token: bytes) -> int:
    consumed = ConsumedFiles.FromString(token)
    return len(consumed.read.name) - sum(table.compacted for table in consumed.tables)


def has_digests(token: bytes) -> bool:
    return any(ConsumedFiles.FromString(token).read.digest)
