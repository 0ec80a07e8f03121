# mypy: disable-error-code="type-arg"
from google.protobuf import any_pb2 as _any_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RunTokens(_message.Message):
    __slots__ = ("format_version", "job", "queries")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    job: str
    queries: _containers.RepeatedCompositeFieldContainer[_any_pb2.Any]
    def __init__(self, format_version: _Optional[int] = ..., job: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[_any_pb2.Any, _Mapping]]] = ...) -> None: ...

class ConsumedFiles(_message.Message):
    __slots__ = ("read", "touched", "tables")
    READ_FIELD_NUMBER: _ClassVar[int]
    TOUCHED_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    read: Files
    touched: Files
    tables: _containers.RepeatedCompositeFieldContainer[TableState]
    def __init__(self, read: _Optional[_Union[Files, _Mapping]] = ..., touched: _Optional[_Union[Files, _Mapping]] = ..., tables: _Optional[_Iterable[_Union[TableState, _Mapping]]] = ...) -> None: ...

class TableState(_message.Message):
    __slots__ = ("id", "origin", "prefix", "version", "files", "columns", "compacted")
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMPACTED_FIELD_NUMBER: _ClassVar[int]
    id: str
    origin: int
    prefix: bytes
    version: int
    files: bytes
    columns: _containers.ScalarMap[str, str]
    compacted: int
    def __init__(self, id: _Optional[str] = ..., origin: _Optional[int] = ..., prefix: _Optional[bytes] = ..., version: _Optional[int] = ..., files: _Optional[bytes] = ..., columns: _Optional[_Mapping[str, str]] = ..., compacted: _Optional[int] = ...) -> None: ...

class Files(_message.Message):
    __slots__ = ("name", "size", "modified_ns", "digest", "origin")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_NS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    name: _containers.RepeatedScalarFieldContainer[bytes]
    size: _containers.RepeatedScalarFieldContainer[int]
    modified_ns: _containers.RepeatedScalarFieldContainer[int]
    digest: _containers.RepeatedScalarFieldContainer[bytes]
    origin: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[_Iterable[bytes]] = ..., size: _Optional[_Iterable[int]] = ..., modified_ns: _Optional[_Iterable[int]] = ..., digest: _Optional[_Iterable[bytes]] = ..., origin: _Optional[_Iterable[int]] = ...) -> None: ...
