"""Users' factories of example iterators: finding the one for a selector, and reading what it gives."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Protocol, Self

from google.protobuf.any_pb2 import Any as Token
from google.protobuf.message import Message

from slicebeam._base.passwords import without_password
from slicebeam._base.text import printable, quote
from slicebeam._columns.batch import OnReject, Place
from slicebeam.errors import DataError, Error, JobError, UnavailableError
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._formats.records.items import FILES
from slicebeam.query._formats.records.result_decoder import Record
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.source import Declared, InputFile, Shard, Source
from slicebeam.query._sources.opening import open_source

GROUP = "slicebeam.factories"


class Factory(Protocol):
    """It may also have `should_collect_stats`, a bool or a method that returns one, and `next_token`."""

    def can_handle(self, selector: ExampleSelector, /) -> bool: ...

    def create_iterator(self, selector: ExampleSelector, /) -> Iterable[bytes]: ...


@dataclass(frozen=True)
class NamedFactory:
    """Calls a factory, with its own copy of each selector, and turns whatever it raises into our errors."""

    name: str
    factory: Factory

    def can_handle(self, selector: ExampleSelector) -> bool:
        with _blaming(_place(self.name, selector), "can_handle", JobError):
            return bool(self.factory.can_handle(deepcopy(selector)))

    def collects_stats(self) -> bool:
        with _blaming(f"Factory {quote(self.name)}", "should_collect_stats", JobError):
            wanted = getattr(self.factory, "should_collect_stats", True)
            return bool(wanted() if callable(wanted) else wanted)

    def next_token(self, selector: ExampleSelector) -> Token:
        """Where the run after this one resumes. A message of another type is packed."""
        with _blaming(_place(self.name, selector), "next_token", JobError):
            if not hasattr(self.factory, "next_token"):
                raise JobError(
                    'it has no next_token, so it cannot resume.\nAdd one, or remove "incremental".'
                )
            given, token = self.factory.next_token(deepcopy(selector)), Token()
            if not isinstance(given, Message):
                raise JobError(f"next_token gave {type(given).__name__}.\nReturn a google.protobuf.Any.")
            if given.DESCRIPTOR.full_name == token.DESCRIPTOR.full_name:
                token.ParseFromString(given.SerializeToString())
            else:
                token.Pack(given, deterministic=True)
            if not token.type_url:
                raise JobError("next_token gave an Any with no type_url.\nPack a message into it.")
            return token

    def records(self, selector: ExampleSelector) -> Generator[Record, None, None]:
        place = _place(self.name, selector)
        with _blaming(place, "create_iterator", DataError):
            iterator = iter(self.factory.create_iterator(deepcopy(selector)))
        number = 0
        try:
            for item in iterator:
                if not isinstance(item, bytes | bytearray | memoryview):
                    raise JobError(
                        f"the iterator gave {type(item).__name__}, not bytes.\nYield serialized messages."
                    )
                yield 0, number, bytes(item)
                number += 1
        except Exception as error:
            raise _ours(error, str(Place(place, number)), "the iterator", DataError) from error
        finally:
            with _blaming(place, "closing the iterator", DataError):
                getattr(iterator, "close", lambda: None)()


@dataclass(frozen=True)
class FactoryItems:
    """An installed factory's items, read as one shard.

    Only the name is pickled, and each worker loads the factory.
    """

    name: str
    selector: bytes

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        return [shard]

    def records(self, shard: Shard, on_reject: OnReject) -> Iterator[Record]:
        return load_factory(self.name).records(ExampleSelector.FromString(self.selector))


@dataclass(frozen=True)
class FactoryConnector(Connector):
    """An installed factory's answer, which counts as one file."""

    items: FactoryItems
    kind = "factory"
    is_local = False

    @classmethod
    def of(cls, spec: SourceSpec, name: str, selector: ExampleSelector) -> Self:
        return cls(spec, [factory_input(name, selector)], FactoryItems(name, selector.SerializeToString()))

    def for_markers(self) -> Connector:
        """A factory decides by itself what is ready."""
        return self

    def open(
        self,
        declared: Sequence[Declared] | None,
        *,
        aligned: bool,
        implicit: Sequence[str] = (),
        direct: str | None = None,
    ) -> Source:
        return open_source(
            self.files,
            declared,
            aligned=aligned,
            implicit=implicit,
            # With nothing to read, the factory is not asked for the types either.
            items=self.items if self.files else FILES,
            direct=direct,
            format=self.spec.format if self.files else "results",
            options=self.spec.options,
            where=self.spec.where,
        )

    def resume(self, selector: ExampleSelector) -> tuple[Self, Token]:
        following = load_factory(self.items.name).next_token(selector)
        is_same = selector.HasField("resumption_token") and following == selector.resumption_token
        return replace(self, files=[]) if is_same else self, following


def factory_input(name: str, selector: ExampleSelector) -> InputFile:
    """Makes a placeholder file for the factory's items. It names them in errors, and gives `_file` its value."""
    return InputFile(_place(name, selector), selector.collection_uri, 0, 0)


def first_to_handle(factories: Iterable[NamedFactory], selector: ExampleSelector) -> NamedFactory | None:
    return next((factory for factory in factories if factory.can_handle(selector)), None)


def installed_names() -> list[str]:
    """Returns the installed factories' names, in the order in which they are tried. None of them is imported."""
    return sorted(metadata.entry_points(group=GROUP).names)


def load_factory(name: str) -> NamedFactory:
    """The entry point names a factory, or a class or function that makes one from no arguments."""
    place = f"Factory {quote(name)}"
    entry = next(iter(metadata.entry_points(group=GROUP, name=name)), None)
    if entry is None:
        raise JobError(f"{place}: it is not installed on this worker.\nInstall its package on every worker.")
    with _blaming(place, f"loading {entry.value}", JobError):
        found = entry.load()
        is_maker = isinstance(found, type) or not hasattr(found, "can_handle")
        return NamedFactory(name, found() if is_maker else found)


def _place(name: str, selector: ExampleSelector) -> str:
    return f"Factory {quote(name)}, collection {quote(without_password(selector.collection_uri))}"


@contextmanager
def _blaming(place: str, action: str, default: type[Error]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _ours(error, place, action, default) from error


def _ours(error: Exception, place: str, action: str, default: type[Error]) -> Error:
    """Converts whatever a factory raised into one of our errors, which names the factory."""
    if isinstance(error, Error):
        # Never the factory's own subclass, which the launcher could not rebuild from a worker's report.
        kinds = (kind for kind in (JobError, DataError, UnavailableError) if isinstance(error, kind))
        return next(kinds, default)(f"{place}: {error}")
    detail = printable(f"{type(error).__name__}: {error}").rstrip(".: ")
    cause = f"{place}: {action} failed ({detail})."
    if isinstance(error, ConnectionError | TimeoutError):
        return UnavailableError(f"{cause}\nCheck what the factory connects to, and run again.")
    return default(f"{cause}\nCheck the factory, and the selector that it is given.")
