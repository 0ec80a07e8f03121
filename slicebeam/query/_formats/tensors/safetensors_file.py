"""The `safetensors` format, through its makers' library, which maps a local file into memory."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from slicebeam._base.extras import import_extra
from slicebeam._base.text import printable
from slicebeam._storage import downloads, filesystem
from slicebeam.checkpoint._formats.stored import StoredTensor
from slicebeam.errors import DataError
from slicebeam.query._formats.tensors.streamed import (
    StreamedFile,
    StreamedTensors,
    flat_numbers,
    open_streamed,
)
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest
from slicebeam.query._interface.source import InputFile, Span

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# The library's own limit.
_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class _Safetensors(StreamedTensors):
    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        # Each task would download all of it.
        return [span] if filesystem.is_remote(span.file.path) else super().split(span, shard_bytes)


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return open_streamed(_Safetensors(_opened), request)


@contextmanager
def _opened(file: InputFile) -> Iterator[StreamedFile]:
    with filesystem.explained(file.path):
        if not filesystem.is_remote(file.path):
            yield _SafetensorsFile(file.path, file.path)
            return
        with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder:
            _copy_header(file, local := os.path.join(folder, "copy"))
            yield _SafetensorsFile(file.path, local)


def _copy_header(file: InputFile, target: str) -> None:
    """Makes a sparse file of the same header and size, from which the library tells types and shapes."""
    with (
        downloads.explained_disk(),
        filesystem.open_read(file.path, file) as source,
        open(target, "wb") as copy,
    ):
        copy.write(length := source.read(8))
        copy.write(source.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES)))
        copy.truncate(source.seek(0, io.SEEK_END))


class _SafetensorsFile(StreamedFile):
    def __init__(self, path: str, local: str) -> None:
        self._path, self._local, self._has_values = path, local, local == path
        with self._mapped() as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            self.tensors = {
                name: StoredTensor(_DTYPES.get(one.get_dtype(), one.get_dtype()), tuple(one.get_shape()))
                for name, one in sorted(slices.items())
            }

    def value_bytes(self, name: str) -> int:
        return 8 if self.tensors[name].dtype.endswith("64") else 4

    def rows(self, name: str, start: int, stop: int) -> pa.Array:
        if not self._has_values:
            downloads.download(self._path, self._local)
            self._has_values = True
        if self.tensors[name].dtype == "bfloat16":
            # Its import teaches NumPy the type.
            import_extra("ml_dtypes", "safetensors", f"{self._path}: a bfloat16 tensor")
        # Mapped anew each time, as the pages that were read stay in memory until then.
        with self._mapped() as file:
            return flat_numbers(
                file.get_slice(name)[start:stop] if self.tensors[name].shape else file.get_tensor(name)
            )

    @contextmanager
    def _mapped(self) -> Iterator[Any]:
        safetensors = import_extra("safetensors", "safetensors", f"{self._path}: a safetensors file")
        try:
            with safetensors.safe_open(self._local, "numpy") as file:
                yield file
        except safetensors.SafetensorError as error:
            raise DataError(
                f"{self._path}: this is not a sound safetensors file ({printable(str(error)[:300])}).\n"
                "Write or copy it again."
            ) from error
