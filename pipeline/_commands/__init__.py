"""One module for each command. Its `run(arguments)` returns a `Report`."""

from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType


@dataclass(frozen=True)
class Report:
    """A command's answer, for `--json` and for people."""

    data: dict[str, Any]
    shown: RenderableType
    exit_status: int = 0
