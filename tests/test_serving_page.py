"""Runs the readers' code on docs/reading.md against what an export wrote."""

import re
import shutil
import struct
import subprocess

import google_crc32c
import pyarrow as pa
import pytest
import yaml
from google.cloud.bigtable.data import BigtableDataClient

from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout.key_template import KeyTemplate
from tests.support.emulator import ROOT
from tests.support.jobs import Project

PAGE = (ROOT / "docs/reading.md").read_text(encoding="utf-8").partition("## In other languages")[2]
VECTORS = re.findall(r"^\| `(.+)` \| `([0-9a-f]{8})` \| (\d+) \| `(.+)` \|$", PAGE, re.MULTILINE)
IDS = [42, -7]
INF, NAN = float("inf"), float("nan")
VALUES = {
    ValueType("int32"): [-(2**31), 7],
    ValueType("int64"): [2**53 + 1, -(2**63)],
    ValueType("uint64"): [2**64 - 1, 0],
    ValueType("float"): [0.1, -INF],
    ValueType("double"): [1e300, NAN],
    ValueType("bool"): [True, False],
    ValueType("string"): ["Zoë, inf", ""],
    ValueType("bytes"): [b"\xff\0", b","],
    ValueType("float", 3): [[1e30, -0.0, INF], [1 / 3, NAN, 1e-45]],
    ValueType("int64", 2): [[1, -2], [3, 4]],
    ValueType("bool", 2): [[True, False], [False, True]],
}
COLUMNS = {f"c{index}": pa.array(values, kind.arrow) for index, (kind, values) in enumerate(VALUES.items())}

# Answers each line of its input with the page's class, in a locale that has other digits.
JAVA_MAIN = """
public class Main {
  public static void main(String[] arguments) {
    Locale.setDefault(Locale.forLanguageTag("ar-EG"));
    var hex = java.util.HexFormat.of();
    for (var lines = new java.util.Scanner(System.in); lines.hasNextLine(); ) {
      String[] words = lines.nextLine().split(" ", -1);
      List<Object> values = switch (words[0]) {
        case "salt" -> List.of(Cells.salted(hex.parseHex(words[1]), Integer.parseInt(words[2])));
        case "user" -> List.of(Cells.userKey(Long.parseLong(words[1])));
        default -> Cells.decode(hex.parseHex(words[1]), words[0], words[2]);
      };
      for (Object value : values) {
        if (value instanceof String text) value = text.getBytes(UTF_8);
        if (value instanceof Float number) value = (double) number;
        if (value instanceof Double number) value = hex.toHexDigits(Double.doubleToLongBits(number));
        if (words[0].equals("uint64")) value = Long.toUnsignedString((Long) value);
        System.out.print((value instanceof byte[] bytes ? hex.formatHex(bytes) : value) + ";");
      }
      System.out.println();
    }
  }
}
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("\n".join(blocks("python")), names)
    return names


@pytest.fixture(scope="module")
def served(page, emulator, tmp_path_factory):
    """For each encoding, row and cell: what the manifest says, the latest cell, and the value exported."""
    project = Project(
        tmp_path_factory.mktemp("serving"), table="bigtable://test-project/test-instance/serving"
    )
    (entry,) = yaml.safe_load(blocks("yaml")[0])["rows"]
    outputs = {
        name: {"type": kind.name, "width": kind.width} for name, kind in zip(COLUMNS, VALUES, strict=True)
    }
    project.set(
        queries=[{"source": "data", "outputs": {"id": "int64", **outputs}}],
        rows=[entry, entry | {"family": "t", "encoding": "text"}],
    )
    for day, ids in (("2024-01-01", IDS[::-1]), ("2024-01-02", IDS)):
        project.write(id=ids, **COLUMNS)
        manifest = project.export("--create-table", "--as-of", day)
    assert {len(versions) for versions in project.versions().values()} == {2}
    with (
        BigtableDataClient(project="test-project") as client,
        client.get_table("test-instance", "serving") as table,
    ):
        assert page["read_latest"](table, page["user_key"](1)) == {}
        rows = [page["read_latest"](table, page["user_key"](id_)) for id_ in IDS]
    found = [
        (
            rules["encoding"],
            cell,
            row[f"{cell['family']}:{cell['qualifier']}"],
            COLUMNS[cell["output"]][index].as_py(),
        )
        for rules in manifest["rows"]
        for index, row in enumerate(rows)
        for cell in rules["cells"]
    ]
    assert len(found) == 2 * len(IDS) * len(VALUES)
    return found


def test_salt_vectors_agree_with_the_writer_and_googles_crc(page):
    assert len(VECTORS) == 7
    for key, crc, salt, row_key in VECTORS:
        assert google_crc32c.value(key.encode()) == int(crc, 16)
        rendered = KeyTemplate("{k}", int(salt)).render({"k": pa.array([key], pa.large_string())})
        assert rendered[0].as_py() == page["salted"](key.encode(), int(salt)) == row_key.encode()


def test_key_format_examples_are_what_the_writer_renders():
    columns = {
        "name": pa.array(["Zoë"], pa.large_string()),
        "flag": pa.array([True]),
        "id": pa.array([-42], "int32"),
    }
    job_file = (ROOT / "docs/job-file.md").read_text(encoding="utf-8")
    examples = re.findall(r"^\| .*`(\{\S+\})`[^|]* \| .* \| `(.+)` \|$", job_file, re.MULTILINE)
    assert len(examples) == 6
    for field, example in examples:
        expected = bytes.fromhex(example) if field == "{id:be}" else example.encode()
        assert KeyTemplate(field).render(columns)[0].as_py() == expected


def test_python_decodes_the_latest_version_of_every_type(page, served):
    for encoding, cell, stored, expected in served:
        # Comparing reprs tells -0.0 from 0.0, and takes NaN as equal to itself.
        assert repr(page["decode"](stored, cell["type"], cell["width"], encoding)) == repr(expected)


def as_java_prints(value):
    if isinstance(value, list):
        return "".join(map(as_java_prints, value))
    value = struct.pack(">d", value) if isinstance(value, float) else value
    value = value.encode() if isinstance(value, str) else value
    return (value.hex() if isinstance(value, bytes) else str(value).lower()) + ";"


@pytest.mark.skipif(not (shutil.which("java") and shutil.which("javac")), reason="Needs a JDK, 17 or later.")
def test_java_builds_the_same_keys_and_decodes_every_type(page, served, tmp_path):
    (source,) = [block for block in blocks("java") if "com.google" not in block]
    (tmp_path / "Main.java").write_text(source + JAVA_MAIN, encoding="utf-8")
    cases = [
        *((f"salt {key.encode().hex()} {salt}", row_key) for key, _, salt, row_key in VECTORS),
        *((f"user {id_}", page["user_key"](id_)) for id_ in IDS),
        *((f"{cell['type']} {stored.hex()} {encoding}", value) for encoding, cell, stored, value in served),
    ]
    subprocess.run(["javac", "Main.java"], cwd=tmp_path, check=True)
    questions = "".join(f"{question}\n" for question, _ in cases)
    answers = subprocess.check_output(["java", "-cp", tmp_path, "Main"], input=questions, text=True)
    assert answers.splitlines() == [as_java_prints(value) for _, value in cases]
