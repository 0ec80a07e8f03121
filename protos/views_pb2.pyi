# mypy: disable-error-code="type-arg"
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StringTensor(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class BytesList(_message.Message):
    __slots__ = ("items", "last")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedScalarFieldContainer[bytes]
    last: bytes
    def __init__(self, items: _Optional[_Iterable[bytes]] = ..., last: _Optional[bytes] = ...) -> None: ...

class Response(_message.Message):
    __slots__ = ("entries", "limit")
    class Entry(_message.Message):
        __slots__ = ("index", "status")
        INDEX_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        index: int
        status: Response.Status
        def __init__(self, index: _Optional[int] = ..., status: _Optional[_Union[Response.Status, _Mapping]] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ("code", "message")
        CODE_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        code: int
        message: bytes
        def __init__(self, code: _Optional[int] = ..., message: _Optional[bytes] = ...) -> None: ...
    class Limit(_message.Message):
        __slots__ = ("period", "factor")
        PERIOD_FIELD_NUMBER: _ClassVar[int]
        FACTOR_FIELD_NUMBER: _ClassVar[int]
        period: Response.Period
        factor: float
        def __init__(self, period: _Optional[_Union[Response.Period, _Mapping]] = ..., factor: _Optional[float] = ...) -> None: ...
    class Period(_message.Message):
        __slots__ = ("seconds", "nanos")
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        NANOS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        nanos: int
        def __init__(self, seconds: _Optional[int] = ..., nanos: _Optional[int] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Response.Entry]
    limit: Response.Limit
    def __init__(self, entries: _Optional[_Iterable[_Union[Response.Entry, _Mapping]]] = ..., limit: _Optional[_Union[Response.Limit, _Mapping]] = ...) -> None: ...

class GatheredResponse(_message.Message):
    __slots__ = ("entries",)
    class Entries(_message.Message):
        __slots__ = ("index", "status")
        INDEX_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        index: _containers.RepeatedScalarFieldContainer[int]
        status: GatheredResponse.Statuses
        def __init__(self, index: _Optional[_Iterable[int]] = ..., status: _Optional[_Union[GatheredResponse.Statuses, _Mapping]] = ...) -> None: ...
    class Statuses(_message.Message):
        __slots__ = ("code",)
        CODE_FIELD_NUMBER: _ClassVar[int]
        code: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, code: _Optional[_Iterable[int]] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: GatheredResponse.Entries
    def __init__(self, entries: _Optional[_Union[GatheredResponse.Entries, _Mapping]] = ...) -> None: ...

class ExampleOutline(_message.Message):
    __slots__ = ("features",)
    class Features(_message.Message):
        __slots__ = ("feature",)
        class FeatureEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: bytes
            def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
        FEATURE_FIELD_NUMBER: _ClassVar[int]
        feature: _containers.ScalarMap[str, bytes]
        def __init__(self, feature: _Optional[_Mapping[str, bytes]] = ...) -> None: ...
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: ExampleOutline.Features
    def __init__(self, features: _Optional[_Union[ExampleOutline.Features, _Mapping]] = ...) -> None: ...
