"""Loads the rows that an Iceberg delete file removes from one data file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.extras import import_extra
from slicebeam._columns import arrays
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._connectors.lake.table import reading_log
from slicebeam.query._formats.parquet.file import open_parquet


@dataclass(frozen=True)
class DeleteFile:
    # Its location as the manifest has it, and where it lies.
    name: str
    path: str
    # The data file's location, as the manifest has it.
    target: str
    is_puffin: bool

    def rows(self) -> NDArray[np.int64]:
        if not filesystem.stat(self.path):
            raise DataError(
                f"{self.path}: the table's metadata names this delete file, but it is missing.\nRestore it."
            )
        parts = self._of_vectors() if self.is_puffin else self._of_positions()
        return np.concatenate([np.zeros(0, np.int64), *map(arrays.to_numpy, parts)])

    def _of_vectors(self) -> list[pa.Array]:
        vectors = import_extra(
            "pyiceberg.table.deletion_vector", "iceberg", f"{self.path}: a deletion vector"
        )
        with reading_log(self.path, "pyiceberg"):
            puffin = vectors.PuffinFile(filesystem.read_bytes(self.path))
            # One file may hold the vectors of very many data files.
            blobs = puffin.footer.blobs
            blobs[:] = [one for one in blobs if one.properties.get("referenced-data-file") == self.target]
            own = [vector.to_vector() for vector in vectors.deletion_vectors_from_puffin_file(puffin)]
        return [chunk.cast(pa.int64()) for rows in own for chunk in rows.chunks]

    def _of_positions(self) -> list[pa.Array]:
        with open_parquet(self.path) as file:
            if not {"file_path", "pos"} <= file.types.keys():
                raise DataError(
                    f"{self.path}: this delete file lacks the columns file_path and pos.\nRestore it from a backup."
                )
            batches = file.batches(["file_path", "pos"], range(file.metadata.num_row_groups))
            return [one["pos"].filter(pc.equal(one["file_path"], self.target)) for _, one in batches]
