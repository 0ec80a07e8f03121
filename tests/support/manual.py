"""Reads the manual's pages, and runs their blocks as a reader would type them."""

import contextlib
import io
import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.emulator import ROOT
from tests.support.jobs import slicebeam

_MARKER = re.compile(r"<!-- (not run|run by|file|output)(?:: (.+))? -->\n")
# A command with any of these needs a shell, and so a process of its own.
_SHELL_SYNTAX = re.compile(r"[<>|&;$*]")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    marker: str | None
    remark: str | None


@dataclass(frozen=True)
class Page:
    path: Path

    @cached_property
    def text(self):
        return self.path.read_text("utf-8")

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    @property
    def blocks(self):
        found = []
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type in ("fence", "code_block"):
                marker = before and before.type == "html_block" and _MARKER.fullmatch(before.content)
                place = f"{self.path.relative_to(ROOT)}, line {token.map[0] + 1}"
                found.append(
                    Block(place, token.info, token.content, *(marker.groups() if marker else (None, None)))
                )
        return found

    @property
    def links(self):
        return [
            target for child in self._inline() if (target := child.attrGet("href") or child.attrGet("src"))
        ]

    @property
    def code_spans(self):
        return [child.content for child in self._inline() if child.type == "code_inline"]

    @property
    def anchors(self):
        """As GitHub makes them from the headings."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        headings = [token.content for before, token in pairs if before.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def commands(script):
    """The script's commands, each with the lines that a backslash or an open quote joins to it."""
    command = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        command += line
        with contextlib.suppress(ValueError):
            if words := shlex.split(command, comments=True):
                yield command, words
            command = ""
    assert not command, f"A quote is never closed: {command}"


def run_shell(script):
    """Gives the standard output. Where it can, `slicebeam` runs in this process, which has Beam loaded."""
    output = ""
    for command, words in commands(script):
        if words[0] == "slicebeam" and not _SHELL_SYNTAX.search(" ".join(words)):
            ended = slicebeam(*words[1:])
            status = ended.status
        else:
            ended = subprocess.run(["sh", "-ec", command], capture_output=True, text=True)
            status = ended.returncode
        assert status == 0, f"{command}{ended.stdout}{ended.stderr}"
        output += ended.stdout
    return output


def run_python(block):
    """Gives what it printed. It runs from a file, since `tf.function` reads a function's source."""
    path = Path(re.sub(r"\W+", "_", block.place) + ".py").absolute()
    path.write_text(block.text, "utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(block.text, path, "exec"), {"__name__": "__main__"})
    return output.getvalue()
