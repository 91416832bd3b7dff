"""The kernels that read cells and find rows, against Python's own readers."""

import csv
import datetime
import io
import math

import numpy as np
import pytest

from aangel.data import cell_classes as classes
from aangel.data.cell_kernels import mix_keys
from aangel.data.cell_values import parse
from aangel.data.dates import PARTS, unpacked
from aangel.data.dialect import Dialect
from aangel.data.picking import picked
from aangel.data.rows import NO_VALUES, Rows
from aangel.data.table import Cells


def read(cells, decimal_comma=False, month_first=False):
    values, found, _ = parse(Cells.of({"": cells}, len(cells)), [0], (decimal_comma, month_first))
    return values[0], found[0]


def test_neighbouring_numbers_stay_apart():
    random = np.random.default_rng(0)
    numbers = random.normal(size=5000) * 10.0 ** random.integers(-12, 12, 5000)
    forms = ["{!r}", "{:.0f}", "{:.2f}", "{:e}", " {:+.9g} ", "{:,.2f}"]
    cells = [forms[at % 6].format(number) for at, number in enumerate(numbers.tolist())]
    expected = [float(cell.replace(",", "")) for cell in cells]
    np.testing.assert_allclose(read(cells)[0], expected, rtol=3e-16)
    german = [cell.translate(str.maketrans(".,", ",.")) for cell in cells]
    np.testing.assert_allclose(read(german, decimal_comma=True)[0], expected, rtol=3e-16)


@pytest.mark.parametrize(
    ("cell", "value", "found"),
    [
        ("007", 7, classes.PADDED),
        ("12.0", 12, classes.WHOLE),
        ("1,5", 1.5, classes.COMMA),
        ("0,125", 0.125, classes.COMMA),
        ("1,234", 1234, classes.DOUBTFUL_COMMA),
        ("1.234", 1.234, classes.DOUBTFUL_POINT),
        ("1,234,567", 1234567, classes.POINT),
        ("1.234.567", 1234567, classes.WHOLE),
        ("192.168.100.200", math.nan, classes.TEXT),
        ("192.168.100.200,5", 192168100200.5, classes.COMMA),
        ("192.168.100.200 €", 192168100200, classes.WHOLE),
        ("1.234,5 €", 1234.5, classes.COMMA),
        ("1\N{NO-BREAK SPACE}234,5", 1234.5, classes.COMMA),
        ("($1,234.50)", -1234.5, classes.POINT),
        ("\N{MINUS SIGN}2.5", -2.5, classes.POINT),
        ("2.5-", -2.5, classes.POINT),
        ("12%", 0.12, classes.WHOLE),
        ("TRUE", 1, classes.BOOLEAN),
        ("false", 0, classes.BOOLEAN),
        ("-Infinity", -math.inf, classes.HUGE),
        ("1e39", 1e39, classes.HUGE),
        ("1.5 kg", math.nan, classes.MEASURE),
        *((cell, math.nan, classes.MISSING) for cell in ("", " ", "NA", "null", "NaN", "?", "\\N")),
        *(
            (cell, math.nan, classes.TEXT)
            for cell in (
                "1,23,4",
                "--1",
                "(1",
                "1 2",
                "10.0.0.1",
                "1e",
                "12a",
                "7th",
                "nano",
                "1-2",
            )
        ),
        *(
            (cell, math.nan, classes.TEXT)
            for cell in ("2026-02-29", "2026-13-01", "2026-01-01 25:00", "2026-01-01x", "1.2.3")
        ),
    ],
)
def test_a_cell_is_read_whole(cell, value, found):
    values, classed = read(["1", cell, "5e3"])
    np.testing.assert_equal((values[1], classed[1]), (value, found))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%dT%H:%M+05:30",
        "%Y/%m/%d %H:%M UTC",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M",
        "%B %d, %Y, %H:%M",
    ],
)
def test_dates(form):
    seconds = np.random.default_rng(0).integers(0, 95 * 365 * 86400, 2000).tolist()
    times = [datetime.datetime(1970, 1, 1) + datetime.timedelta(0, each) for each in seconds]
    packed, found = read([time.strftime(form) for time in times], month_first=form[1] == "m")
    assert np.isin(found, classes.DATES).all()
    parts = np.transpose([unpacked(packed, part) for part in PARTS]).tolist()
    assert parts == [[time.hour, time.weekday(), time.day, time.month] for time in times]


def test_categories_that_match_and_that_do_not():
    groups = [["1545", "1545.0", " 1545.00 "], ["01545"], ["1545.5"], ["1545.50"], ["", " "]]
    groups += [["True", "TRUE"], ["a"], ["A"], ["v1.0"], ["v1"], ["abcdefgh"], ["abcdefghi"]]
    cells = Cells.of({"": [cell for group in groups for cell in group]}, sum(map(len, groups)))
    keys = np.zeros((1, cells.height), np.uint64)
    mix_keys(cells.text, cells.offsets, np.zeros((1, 2), np.int64), keys)
    by_group = np.split(keys[0], np.cumsum([*map(len, groups)])[:-1])
    assert all(len(set(group)) == 1 for group in by_group) and len(set(keys[0])) == len(groups)


@pytest.mark.parametrize("seed", range(5))
def test_rows_end_where_the_csv_module_ends_them(seed):
    random = np.random.default_rng(seed)
    cells = ["a", '"x,\ny"', '5" disk', '""', '"say ""hi""\n"', "", '"\n\n"', '"""q"""', "b" * 70]
    rows = [",".join(["k", *random.choice(cells, 3)]) + "\n" for _ in range(200)]
    assert len(list(csv.reader(io.StringIO("".join(rows))))) == len(rows)
    ends, lines = set(np.cumsum([*map(len, rows)])), "".join(rows).encode().splitlines(True)
    state, at = np.zeros(3, np.int64), 0
    while lines:
        count = random.integers(1, 6)
        chunk, lines = b"".join(lines[:count]), lines[count:]
        within = [end - at for end in ends if at < end <= at + len(chunk)]
        assert Dialect(",").last_row_end(chunk, state) == max(within, default=0)
        at += len(chunk)
    assert state.tolist() == [0, 0, 0]


def test_runs_of_rows_come_out_of_unlike_pieces():
    random, pieces, expected = np.random.default_rng(0), [], []
    for number in range(6):
        starts = np.cumsum([0, *random.integers(0, 4, 20)])
        ids = random.integers(0, 99, starts[-1]).astype("u8" if number == 3 else "u4")
        values = random.random(len(ids), np.float32) if number % 2 else NO_VALUES
        pieces.append(Rows(starts, ids, values, random.random(20)))
        for row in range(20):
            own = slice(*starts[row : row + 2])
            written = values[own].tolist() or [1] * len(ids[own])
            expected.append((ids[own].tolist(), written, pieces[-1].labels[row]))
    spans = np.array([[95, 120], [0, 1], [19, 61], [40, 60]])
    rows = picked(pieces, np.arange(7) * 20, spans)
    singles = [rows.between(row, row + 1) for row in range(rows.height)]
    found = [(each.ids.tolist(), each.values.tolist(), each.labels[0]) for each in singles]
    assert found == [row for start, stop in spans for row in expected[start:stop]]
