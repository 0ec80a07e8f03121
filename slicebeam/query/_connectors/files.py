"""The connector for plain files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from slicebeam._storage import filesystem
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._connectors.resume import Naming, Unread, unread_files
from slicebeam.query._formats.detect import detect_format
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.file_format import ColumnTypes, OpenRequest
from slicebeam.query._interface.source import Declared, InputFile, Source
from slicebeam.query._sources.opening import open_format, open_source


def matching_files(spec: SourceSpec) -> list[InputFile]:
    return list_inputs(spec.resolve(spec.source)) if spec.source and filesystem.has_store(spec.source) else []


@dataclass(frozen=True)
class FileConnector(Connector):
    takes_labels: ClassVar[bool] = True

    @cached_property
    def kind(self) -> str:
        return self.spec.format or ("csv" if self.spec.options else detect_format(self.files))

    @property
    def stated_format(self) -> str | None:
        return self.spec.format

    @property
    def is_local(self) -> bool:
        return not filesystem.is_remote(self.spec.resolve(self.spec.source))

    @property
    def folder(self) -> str | None:
        """Where the files' names start, if that is known. It ends in a slash."""
        return self.files[0].path.removesuffix(self.files[0].name) if self.files else None

    def for_markers(self) -> Connector:
        return self

    def all_unread(self, naming: Naming) -> Unread:
        """For a run that has no token."""
        return Unread(self.files, {}, [])

    def unread(self, selector: ExampleSelector, naming: Naming, used: Collection[str] | None) -> Unread:
        """What the selector's token has not consumed. `used` has the declared columns, if any."""
        return unread_files(selector, self.files, naming)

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
            direct=direct,
            # With nothing to read, there is nothing to ask for the types either.
            format=self.stated_format if self.files else "results",
            options=self.spec.options,
            max_rejected=self.spec.max_rejected,
            labels={name: self.spec.resolve(path) for name, path in (self.spec.labels or {}).items()},
            where=self.spec.where,
        )

    def columns(self) -> ColumnTypes:
        if self.kind == "results":
            return super().columns()
        request = OpenRequest(self.files, None, thorough=True, options=self.spec.options or {})
        return open_format(self.kind, request)[1]
