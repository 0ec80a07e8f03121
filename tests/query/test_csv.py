import gzip
import io
import math
import random
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.csv
import pytest

from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns.batch import refuse
from slicebeam.errors import DataError, JobError
from slicebeam.pipeline import load_job
from slicebeam.pipeline._planning.queries import read_queries
from slicebeam.query._formats.csv import text
from slicebeam.query._interface.source import Declared, InputFile, Span
from slicebeam.query._sources.opening import open_source


def micros(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1e6)


CLEAN = "id,name,price,day\n007,José Müller,1234.5,2024-01-02\n008,,-0.25,2024-03-25\n"
ROWS = {
    "id": ["007", "008"],
    "name": ["José Müller", None],
    "price": [1234.5, -0.25],
    "day": [micros(2024, 1, 2), micros(2024, 3, 25)],
}
TYPES = {"id": "string", "name": "string", "price": "double", "day": "int64"}


def zipped(*contents):
    stored = io.BytesIO()
    with zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return stored.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(*contents, types=None, on_reject=refuse, **options):
        files = []
        for number, content in enumerate(contents):
            path = tmp_path / f"{number}.csv"
            size = path.write_bytes(content.encode() if isinstance(content, str) else content)
            files.append(InputFile(str(path), path.name, size, 0))
        declared = types and [Declared(name, name, kind) for name, kind in types.items()]
        source = open_source(files, declared, aligned=True, format="csv", options=options)
        read.shards = [
            shard for file in files for shard in source.split((Span(file),), chosen_sizes().shard_bytes)
        ]
        batches = [batch for shard in read.shards for batch in source.read(shard, on_reject)]
        read.numbers = [number for batch in batches for number in batch.origins[:, 2].tolist()]
        read.types = {output.name: output.type.name for output in source.outputs}
        return {
            name: [one for batch in batches for one in batch.columns[name].to_pylist()] for name in read.types
        }

    return read


@pytest.fixture
def small_pieces(monkeypatch, set_sizes):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    set_sizes(shard_bytes=200)


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaced": CLEAN.replace(",", ", ").replace("José Müller", '"José Müller"'),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Prices, March\n\n" + CLEAN,
    "padded title": "Prices,,,\nExported:,2024-04-01,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "header case": CLEAN.replace("id,name,", " ID,Name ,"),
    "german": "id;name;price;day\n007;José Müller;1.234,5;02.01.2024\n008;;-0,25;25.03.2024\n",
    "american": 'day,price,name,id\n1/2/2024,"1,234.50",José Müller,007\n3/25/24,(0.25),,008\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN.encode("utf-16")),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("types", [None, TYPES], ids=["told", "declared"])
@pytest.mark.parametrize("form", FORMS)
def test_a_resaved_file_reads_as_the_clean_one(read, form, types):
    assert read(FORMS[form], types=types) == ROWS
    assert (read.types, read.numbers) == (TYPES, [0, 1])


def test_each_file_has_its_own_form(read):
    assert read(*FORMS.values(), "") == {name: values * len(FORMS) for name, values in ROWS.items()}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Новосибирск", "Казань", "Нижний Новгород", "Санкт-Петербург"]),
        ("cp932", ["東京都の天気", "おはようございます", "大阪"]),
    ],
)
def test_a_code_page_other_than_the_western_one_must_be_named(read, encoding, names):
    content = "".join(f"{name},x\n" for name in ["city", *names]).encode(encoding)
    with pytest.raises(DataError, match="encoding:"):
        read(content)
    assert read(content, encoding=encoding)["city"] == names


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "NA", "null", " 3 ", "-4"], "int64", [1, None, None, 3, -4]),
        (["1", "9007199254740993"], "int64", [1, 2**53 + 1]),
        (["1", "18446744073709551615"], "uint64", [1, 2**64 - 1]),
        (["1", "2.5", "1e3", "-inf"], "double", [1, 2.5, 1000, -math.inf]),
        (["1 234", "1'234'567"], "int64", [1234, 1234567]),
        (["1,234", "1,234,567"], "int64", [1234, 1234567]),
        (["1.234", "0,5"], "double", [1234, 0.5]),
        (["TRUE", "no", "N/A"], "bool", [True, False, None]),
        (
            ["2024-01-02T03:04:05.5+01:00", "2 Jan 2024"],
            "int64",
            [micros(2024, 1, 2, 2, 4, 5, 500000), micros(2024, 1, 2)],
        ),
        (
            ["13/01/2024 12:05 AM", "01/02/2024 1:00 pm"],
            "int64",
            [micros(2024, 1, 13, 0, 5), micros(2024, 2, 1, 13)],
        ),
        *[
            (cells, "string", cells)
            for cells in (
                ["1", "007"],
                ["1", "0x1F"],
                ["1", "+4915112345678"],
                ["1", "18446744073709551616"],
                ["-1", "18446744073709551615"],
                ["0.5", "9007199254740993"],
                ["1", "2024-01-02"],
                ["2024-01-02", "2024-02-30"],
                ["DE", "NA"],
            )
        ],
    ],
    ids=str,
)
@pytest.mark.parametrize("apart", [False, True], ids=["together", "in pieces"])
def test_a_column_gets_the_type_that_holds_all_its_values(read, monkeypatch, cells, kind, values, apart):
    if apart:
        monkeypatch.setattr(text, "BLOCK_BYTES", 2)
    assert read("k;v\n" + "".join(f"x;{cell}\n" for cell in cells))["v"] == values
    assert read.types["v"] == kind


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("int64", cell)
        for cell in ("007", "-07", " 07", "0x1F", "1.5", "1.23457E+15", "9223372036854775808", "2024-01-02")
    ]
    + [
        ("uint64", "-1"),
        ("double", "9007199254740993"),
        ("double", "1e999"),
        ("double", "007"),
        ("bool", "2"),
    ],
)
def test_a_value_that_its_type_would_alter_is_rejected(read, kind, cell):
    rejects = []
    assert read(f"k,v\na,1\n\nb,{cell}\nc,0\n", types={"v": kind}, on_reject=rejects.append) == {"v": [1, 0]}
    assert read.numbers == [0, 2]
    assert f'0.csv, row 1: on line 4, column "v" holds "{cell}"' in str(rejects[0].error())


@pytest.mark.parametrize(
    ("content", "kind", "message", "options", "value"),
    [
        ("k;v\na;1.234\n", "double", r'"1.234".*decimal:', {"decimal": ","}, 1234),
        ('k,v\na,"1,234"\n', "double", r'"1,234".*decimal:', {"decimal": ","}, 1.234),
        ("k,v\na,01/02/2024\n", "int64", '"01/02/2024".*dates:', {"dates": "day_first"}, micros(2024, 2, 1)),
        ("a,5\n", "int64", "line 1.*names:", {"names": ["k", "v"]}, 5),
        ('k,v\na,"Big" Joe\n', "string", "line 2.*quotes: false", {"quotes": False}, '"Big" Joe'),
        ("k,v\na,5\nTotal,5\n", "int64", "line 3.*total_row:", {"total_row": "skip"}, 5),
    ],
)
@pytest.mark.parametrize("declared", [False, True])
def test_a_doubt_names_the_key_that_settles_it(read, content, kind, message, options, value, declared):
    types = {"v": kind} if declared else None
    with pytest.raises(DataError, match="(?s)" + message):
        read(content, types=types)
    assert read(content, types=types, **options)["v"] == [value]


def test_other_keys_change_the_reading(read):
    assert read('k,v\nNA,-99\n"",1\n,2\n', nulls=["", "NA", "-99"]) == {
        "k": [None, "", None],
        "v": [None, 1, 2],
    }
    assert read("v\n007\n", leading_zeros="drop") == {"v": [7]}
    assert read("x y\nk 2024\n- kg\na 5\n", separator=" ", header_line=2, skip_rows=1) == {
        "k": ["a"],
        "2024": [5],
    }
    assert read("v\nŁódź\n".encode("cp1250"), encoding="cp1250") == {"v": ["Łódź"]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (",a,b\n0,x,1\n1,y,2\n", {"column_0": [0, 1], "a": ["x", "y"], "b": [1, 2]}),
        ("a,,c\nx,y,z\n", {"a": ["x"], "column_1": ["y"], "c": ["z"]}),
        ("x,X\n1,2\n", {"x": [1], "X": [2]}),
        ("land,2022,2023,2024\nDE,5,3,9\n", {"land": ["DE"], "2022": [5], "2023": [3], "2024": [9]}),
        ("name\nAnn\nBob\n", {"name": ["Ann", "Bob"]}),
        ("tags\na;b\nc;d\ne\n", {"tags": ["a;b", "c;d", "e"]}),
        ("k,tags\na,x;y;z\nb,u;v;w\n", {"k": ["a", "b"], "tags": ["x;y;z", "u;v;w"]}),
        ('k,size\na,5" pipe\nb,"x\ny"\n', {"k": ["a", "b"], "size": ['5" pipe', "x\ny"]}),
        ("a,b\n", {}),
    ],
)
def test_an_unusual_header_loses_no_row(read, content, columns):
    assert read(content) == columns


@pytest.mark.parametrize("content", ["a,b,c\nx,y\nz,w\n", "a,b\nx,y,z\nu,v,w\n", "a,b\nx,y,\nu,v,\n"])
def test_a_header_of_another_length_is_not_taken_for_a_title(read, content):
    with pytest.raises(DataError, match="row 0: on line 2, the row has"):
        read(content)


def test_a_declared_name_matches_in_any_spelling(read):
    assert read("UNIT  Price ,b\n5,x\n", types={"Unit_Price": "int32"}) == {"Unit_Price": [5]}


def test_two_outputs_share_a_column_unless_a_date_would_become_digits(tmp_path):
    path = tmp_path / "a.csv"
    file = InputFile(str(path), path.name, path.write_text("n,day\n5,2024-01-02\n"), 0)

    def both(column):
        declared = [Declared("text", column, "string"), Declared("number", column, "int64")]
        [batch] = open_source([file], declared, aligned=True, format="csv").read((Span(file),), refuse)
        return [values[0].as_py() for values in batch.columns.values()]

    assert both("n") == ["5", 5]
    with pytest.raises(JobError, match="as int64 and as string"):
        both("day")


def test_shards_give_the_rows_numbers_and_rejects_of_one_pass(read, small_pieces):
    lines, expected = ["n,text"], []
    for number in range(120):
        lines.append(f"{number}" if number % 50 == 9 else f'{number},"a\r\n{number},""b"""')
        lines += [","] * (number % 7 == 0)
        expected += [number] * (number % 50 != 9)
    content, rejects = "\r\n".join(lines), []
    rows = read(content, on_reject=rejects.append)
    assert len(read.shards) > 5
    assert rows == {"n": expected, "text": [f'a\r\n{number},"b"' for number in expected]}
    assert read.numbers == expected
    assert [(one.place.row, one.reason) for one in rejects] == [
        (row, f"on line {content.splitlines().index(str(row)) + 1}, the row has 1 cell, and the header has 2")
        for row in (9, 59, 109)
    ]


def test_the_last_row_settles_the_date_order_for_every_shard(read, small_pieces):
    days = read("day\n" + "01/02/2024\n" * 120 + "01/13/2024\n", types={"day": "int64"})["day"]
    assert len(read.shards) > 1
    assert days == [micros(2024, 1, 2)] * 120 + [micros(2024, 1, 13)]


@pytest.mark.parametrize("seed", range(5))
def test_what_pyarrow_writes_comes_back(read, small_pieces, seed):
    chance = random.Random(seed)
    columns = {
        "n": [chance.randrange(-(2**63), 2**63) for _ in range(40)],
        "x": [chance.choice([None, chance.gauss(0, 1) * 10 ** chance.randrange(-9, 9)]) for _ in range(40)],
        "s": [
            chance.choice([None, "".join(chance.choices('aé,;" \n\r', k=chance.randrange(6)))])
            for _ in range(40)
        ],
    }
    stored = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns), stored)
    assert read(stored.getvalue()) == columns


def test_bytes_that_are_not_utf8_reject_only_their_row(read):
    rejects = []
    assert read(b"a,b\nx\xff,1\ny,2\n", encoding="utf-8", on_reject=rejects.append) == {"a": ["y"], "b": [2]}
    assert "encoding:" in rejects[0].remedy


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3: a quoted cell is never closed"),
        ("a,a\n1,2\n", "shares its name"),
        ("a,b\n1,\n", "only nulls"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (zipped(CLEAN, CLEAN), "holds 2 files"),
        ("a," * 100_001 + "\n", "more than 100,000 columns"),
        ("a" * (5 << 20), "first line is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_row_beyond_the_limit_is_refused(read, small_pieces, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 256)
    with pytest.raises(DataError, match="line 3: a row is longer than 256 B"):
        read("a\nb\n" + "c" * 1000)


def test_the_jobs_keys_reach_the_reader(read, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(
        'queries:\n- source: a.csv\n  csv: {separator: tab, decimal: ",", nulls: [NA]}\noutput: out\n'
    )
    assert read("k\tv\nNA\t1.234\n", **read_queries(load_job(job))[0].spec.options) == {
        "k": [None],
        "v": [1234],
    }
    job.write_text("queries:\n- source: a.csv\n  csv: {encoding: klingon}\noutput: out\n")
    with pytest.raises(JobError, match=r"line 3.*encoding"):
        load_job(job)


@pytest.mark.parametrize("last", ["FALSE", "fAlSe", " no ", "0"])
def test_bools_read_the_same_whether_or_not_arrow_knows_their_spelling(read, small_pieces, set_sizes, last):
    set_sizes(shard_bytes=1 << 20)
    content = "id,on\n" + "1,true\n2,No\n3,\n" * 400 + f"4,NA\n5,{last}\n"
    assert read(content, types={"id": "int64", "on": "bool"})["on"] == [True, False, None] * 400 + [
        None,
        False,
    ]
