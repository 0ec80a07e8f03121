"""Where a table is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CloudAddress:
    project: str
    instance: str
    table: str

    def __str__(self) -> str:
        return f"bigtable://{self.project}/{self.instance}/{self.table}"

    @property
    def instance_name(self) -> str:
        return f"projects/{self.project}/instances/{self.instance}"

    @property
    def table_name(self) -> str:
        return f"{self.instance_name}/tables/{self.table}"


@dataclass(frozen=True)
class SqliteAddress:
    path: str

    def __str__(self) -> str:
        return f"sqlite:{self.path}"
