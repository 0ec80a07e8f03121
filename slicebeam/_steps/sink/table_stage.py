"""A stage whose workers keep their connection to the table from one task to the next."""

from slicebeam._steps.stage import In, Out, Result, Stage, Task
from slicebeam.bigtable._client.opening import open_table
from slicebeam.bigtable._table.interface import Settings, Table


class TableStage(Stage[In, Task, Result, Out]):
    # Opened on first use, so that no client is ever pickled.
    _table: Table | None = None

    def table(self, url: str, settings: Settings) -> Table:
        self._table = self._table or open_table(url, settings)
        return self._table

    def close(self) -> None:
        if self._table is not None:
            self._table.close()
            self._table = None
