"""The quick questions about CSV text, against regular expressions and Python's own parser."""

import csv
import io
import random
import re

import pytest

from slicebeam.query._formats.csv import votes
from slicebeam.query._formats.csv.marks import Marks
from slicebeam.query._formats.text.spelling import text_column

CELLS = ["a", "12", "0", "1.05", "0.5", '"q"', '"a,b"', '"a\nb"', '"a""b"', "é", "x" * 61]
ODD_CELLS = ["", " ", '""', "007", "-07", "0x7", '"07"', 'a"b', '"a"b', '"', "1 05"]
CELL = r'(?:(?:"[^"]*")+|[^",\r\n]*)'


def texts(seed):
    rng = random.Random(seed)
    for _ in range(100):
        cells = CELLS * 4 + rng.sample(ODD_CELLS, rng.randrange(3))
        ending = rng.choice(["\n", "\r\n", "\r", "\n\n"])
        lines = [",".join(rng.choices(cells, k=rng.randint(1, 3))) for _ in range(rng.randrange(8))]
        text = ending.join(lines) + rng.choice(["", ending])
        # What follows the piece in its buffer must not count.
        yield text, Marks(text.encode() + b'"0,07""', len(text.encode()), ",")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("slicebeam.query._formats.csv.marks._PIECE_BYTES", 64)


@pytest.mark.parametrize("seed", range(10))
def test_quotes_and_padding_are_found_as_a_pattern_finds_them(seed):
    for text, marks in texts(seed):
        assert marks.quotes_pair_up == bool(re.fullmatch(rf"{CELL}(?:[,\r\n]{CELL})*", text)), text
        assert marks.has_doubled_quote() == ('""' in text), text
        assert marks.may_be_zero_padded() == bool(re.search(r'(?:^|[,"\r\n])-?0\w', text)), text


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_counted_unless_one_may_be_blank(seed):
    counted = 0
    for text, marks in texts(seed):
        if marks.quotes_pair_up and (count := marks.count_rows(quotes=True)) is not None:
            rows = csv.reader(io.StringIO(text, newline=""))
            assert count == sum(any(cell.strip() for cell in row) for row in rows), text
            counted += 1
    assert counted > 50


@pytest.mark.parametrize(
    "cell", ["", "-7", "1.5", "1.234", "1.2345", "1.234e5", "1.2e-3", "1.2.3", "1-2-3", "1,5", "1.234.567"]
)
def test_the_shortcuts_for_plain_numbers_agree_with_the_votes(cell):
    cells = [cell, ""]
    is_number = votes.commonest(votes.time_votes(text_column(cells))) == "number"
    has_point = votes.commonest(votes.decimal_votes(text_column(cells))) == "."
    assert votes.are_plain_numbers(cells) == (is_number and cell not in ("1,5", "1.234.567"))
    assert votes.have_plain_points(cells) == has_point
