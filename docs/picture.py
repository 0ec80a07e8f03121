"""Records the README's picture, export.svg: the flights example, run in a pseudo-terminal."""

import contextlib
import io
import os
import pty
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).resolve().parents[1]
FLIGHTS = ROOT / "examples" / "flights"
COLUMNS = 92
COMMANDS = [
    "export job.yaml",
    "get job.yaml carrier=UA flight=1545 year=2013 month=1 day=1 origin=EWR",
]
ERASE_LINE = "\x1b[2K"
# Rich's own template loads a web font.
TEMPLATE = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def record(command: str, folder: str) -> str:
    """What the command leaves on the screen, once its progress bar has erased itself."""
    ours, theirs = pty.openpty()
    words = [sys.executable, str(ROOT / "run.py"), *shlex.split(command)]
    terminal = os.environ | {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS)}
    terminal.pop("NO_COLOR", None)
    shown = b""
    with subprocess.Popen(words, cwd=folder, env=terminal, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux reports a terminal's end as an error.
            while piece := os.read(ours, 1 << 16):
                shown += piece
    os.close(ours)
    screen = shown.decode().rpartition(ERASE_LINE)[2].replace("\r\n", "\n")
    if process.returncode or folder in screen:
        sys.exit(f"slicebeam {command} failed, or showed a path of this machine:\n{screen}")
    return screen.rstrip()


def main() -> None:
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(FLIGHTS / "job.yaml", folder)
        subprocess.run([sys.executable, FLIGHTS / "prepare.py", Path(folder, "data")], check=True)
        for number, command in enumerate(COMMANDS):
            console.print(Text.assemble("\n" if number else "", ("$ ", "green"), f"slicebeam {command}"))
            console.print(Text.from_ansi(record(command, folder)))
    path = str(ROOT / "docs" / "export.svg")
    console.save_svg(path, title="", theme=MONOKAI, code_format=TEMPLATE, font_aspect_ratio=0.602)


if __name__ == "__main__":
    main()
