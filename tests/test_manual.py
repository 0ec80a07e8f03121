"""Runs the fenced blocks of README.md and docs/, in order, each page in an empty folder with an empty emulator.

sh      Every command must exit 0.
python  Must run alone. The comment after a `print` is a line that it prints.
yaml    A job, which is exported. If its first line is `# job.yaml`, it is saved for the page's commands instead.

Any other block needs one of these comments on the line above it:

<!-- output -->            Lines that the block before it printed, times aside.
<!-- file: PATH -->        What that file holds.
<!-- run by: TEST FILE --> Another test runs it.
<!-- not run: REASON -->   Only its syntax, flags, make targets and paths are checked.

tests/support/manual_inputs.py writes the files that a page takes for granted.
"""

import importlib
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from slicebeam.pipeline._cli.arguments import parse_arguments
from slicebeam.pipeline._runners.runner import Runner
from slicebeam.sparse import SparseTable
from tests.support.emulator import ROOT, running_emulator
from tests.support.jobs import Project
from tests.support.manual import PAGES, Block, commands, run_python, run_shell
from tests.support.manual_inputs import INPUTS

SCHEMA = json.loads((ROOT / "pipeline/job.schema.json").read_text())
MAKE_TARGETS = set(re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.M))
PUBLIC = ["", ".checkpoint", ".pipeline", ".query", ".reader", ".sparse", ".tf", ".transforms"]
ELSEWHERE = ("not run", "run by")
# What no emulator stands in for, or Beam would download Prism for.
REMOTE = re.compile(r"gs://|s3://|https?://|--runner|Pipeline\((?!runner=\"FnApiRunner\")")
TIMES = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d+\.\d s\b")

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))
RUNNABLE = [name for name, page in PAGES.items() if any(one.marker not in ELSEWHERE for one in page.blocks)]


@pytest.fixture
def terminal(emulator, tmp_path, monkeypatch, slicebeam_on_path):
    """An empty folder, and an empty emulator."""
    monkeypatch.chdir(tmp_path)
    with running_emulator():
        yield


def lines(text):
    return [TIMES.sub("TIME", line).rstrip() for line in text.splitlines() if line.strip()]


def run(block, printed=""):
    """Gives what the block prints. `printed` is what the one before it did."""
    assert not REMOTE.search(block.text), "It could reach a real service: mark it as not run."
    match block.marker or block.language:
        case "sh":
            return run_shell(block.text)
        case "python":
            printed = run_python(block)
            assert set(re.findall(r"print\(.*  # (.+)", block.text)) <= set(lines(printed)), printed
            return printed
        case "yaml":
            Draft202012Validator(SCHEMA).validate(yaml.safe_load(block.text))
            if block.text.startswith("# job.yaml\n"):
                Path("job.yaml").write_text(block.text)
            else:
                Path("example.yaml").write_text(block.text)
                assert json.loads(run_shell("slicebeam export example.yaml --create-table --json"))[
                    "rows_read"
                ]
        case "output":
            assert "\n".join(lines(block.text)) in "\n".join(lines(printed)), printed
        case "file":
            assert Path(block.remark).read_text() == block.text
        case _:
            raise AssertionError("Nothing runs this block: give it a marker.")
    return ""


def check_command(words):
    if words[0] == "make":
        assert {word for word in words[1:] if "=" not in word} <= MAKE_TARGETS
    if words[0] == "slicebeam":
        Runner(parse_arguments(words[1:]).beam_args)  # It checks Beam's flags, and connects to nothing.
    assert all((ROOT / word).exists() for word in words if word.startswith(("deploy/", "examples/")))


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_pages_blocks_run_as_typed(name, terminal):
    INPUTS.get(name, lambda: None)()
    printed = ""
    for block in PAGES[name].blocks:
        if block.marker not in ELSEWHERE:
            try:
                # A make target would set up the checkout.
                assert not re.search(r"^make\b", block.text, re.M), "Mark it as not run."
                printed = run(block, printed)
            except Exception as error:
                error.add_note(f"The block is at {block.place}.")
                raise


@pytest.mark.parametrize(
    ("language", "text", "marker"),
    [
        ("java", "class A {}", None),
        ("sh", "slicebeam export missing.yaml", None),
        ("sh", "echo gs://my-bucket", None),
        ("python", "print(1)  # 2", None),
        ("text", "Never printed", "output"),
    ],
)
def test_a_wrong_or_unmarked_block_fails(language, text, marker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        run(Block("here", language, text, marker, None))


@each_page
def test_what_cannot_run_here_says_why_and_is_well_formed(page):
    for block in page.blocks:
        if block.marker == "run by":
            assert page.path.name in (ROOT / block.remark).read_text(), block.place
        elif block.marker == "not run":
            assert block.remark, block.place
            if block.language == "python":
                compile(block.text, block.place, "exec")
            elif block.language == "sh":
                subprocess.run(["sh", "-n"], input=block.text, text=True, check=True)
                for _, words in commands(block.text):
                    check_command(words)
    for span in page.code_spans:
        if span.startswith("make "):
            check_command(shlex.split(span))


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in page.links:
        if not link.startswith("https://"):
            name, _, anchor = link.partition("#")
            target = page.path.parent / name if name else page.path
            assert target.exists(), link
            assert not anchor or anchor in PAGES[target.name].anchors, link


def test_the_readme_lists_every_page_and_the_source_names_no_other():
    pages = {f"docs/{name}" for name in PAGES if name != "README.md"}
    assert pages <= set(PAGES["README.md"].links)
    sources = [path for top in ("slicebeam", "pipeline", "transforms") for path in (ROOT / top).rglob("*.py")]
    assert {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())} <= pages


def test_every_public_name_key_flag_and_manifest_field_is_documented(tmp_path, capsys):
    names = {name for module in PUBLIC for name in importlib.import_module(f"slicebeam{module}").__all__}
    names |= {name for name in vars(SparseTable) if not name.startswith("_")}
    names |= {key for keys in (SCHEMA, *SCHEMA["$defs"].values()) for key in keys.get("properties", ())}

    def help_of(*command):
        with pytest.raises(SystemExit):
            parse_arguments([*command, "--help"])
        return capsys.readouterr().out

    for command in re.findall(r"^    (\w+)", help_of(), re.M):
        names |= {command, *re.findall(r"^  (--[\w-]+)", help_of(command), re.M)}
    project = Project(tmp_path)
    project.write(id=[1], x=[2])
    names |= set(project.export())

    spans = " ".join(span for page in PAGES.values() for span in page.code_spans)
    assert {"--keep-cells", "shrink_after", "WriteResult", "throttled_s"} <= names
    assert sorted(names - set(re.findall(r"[\w-]+", spans))) == []


def test_the_picture_loads_nothing_from_elsewhere():
    picture = (ROOT / "docs/export.svg").read_text("utf-8")
    assert set(re.findall(r"\w+://[^\"')]+", picture)) == {"http://www.w3.org/2000/svg"}
