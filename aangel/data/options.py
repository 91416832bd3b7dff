"""The options that say how to read input, and where to hold it."""

import codecs
from typing import Any

from aangel.base.options import Option, Options, choice, declare, names, size, text

LINE_FORMATS = ("libsvm", "dummy")
DOCUMENT_FORMATS = ("text", "docword")
DELIMITERS = {"csv": None, "tsv": "\t", "dense": " "}
"""Of the formats that are delimited text. That of csv is found in each file."""


def _delimiter(value: Any) -> str:
    chosen: str = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if chosen != "::" and (len(chosen) != 1 or not chosen.isascii() or chosen in '"\r\n'):
        raise ValueError
    return chosen


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError from None
    return codecs.lookup(value).name


class ReadingOptions(Options):
    """For training and prediction alike."""

    format: str | None = choice(
        "Format of the files",
        *LINE_FORMATS,
        *DELIMITERS,
        "parquet",
        *DOCUMENT_FORMATS,
        unset="what they look like",
    )
    label: str | None = text(
        "Column of labels",
        "a column name",
        unset="`label` or `target`; without a header, the first",
    )
    id: list[str] | None = names(
        "Columns that predictions carry through, which are not features", unset="none"
    )
    delimiter: str | None = declare(
        Option(
            "What separates cells",
            "one character, tab, space or ::",
            _delimiter,
            str,
            unset="what each file uses",
        )
    )
    header: str | None = choice(
        "Whether the first row names the columns", "yes", "no", unset="what it looks like"
    )
    quotes: str = choice("Whether double quotes enclose cells, or are just text", "yes", "no")
    encoding: str | None = declare(
        Option("Encoding of text", "a name such as cp1252 or utf-16", _encoding, str, unset="UTF-8")
    )
    decimal: str | None = choice(
        "Decimal mark of numbers such as 1,234", "point", "comma", unset="what each file shows"
    )
    date_order: str | None = choice(
        "Order in dates such as 01/02/2026", "dmy", "mdy", unset="what each file shows"
    )


class DataOptions(ReadingOptions):
    """A model keeps what these decide in its schema."""

    weight: str | None = text("Column of row weights", "a column name", unset="1 for every row")
    ignore: list[str] | None = names("Columns to leave out", unset="none")
    categorical: list[str] | None = names(
        "Columns whose values are categories, even if they look like numbers", unset="none"
    )
    cross: list[str] | None = names(
        "Combinations of columns to add as categories",
        "crosses such as site:device,site:time.hour",
        unset="none",
    )
    derive: str = choice(
        "Add logarithms of skewed counts and marks for missing numbers; "
        "auto leaves a table of numbers alone",
        "auto",
        "always",
        "never",
    )


class StorageOptions(Options):
    storage: str = choice("Where parsed rows are held", "hybrid", "memory", "disk")
    memory_limit: int | None = size(
        "Memory of each worker process, of which rows may take up to half",
        unset="the machine's or container's, divided among its workers",
    )
    spill_folder: str | None = text(
        "Where each worker puts rows that are not in memory",
        "a folder",
        unset="$TMPDIR, or else /var/tmp",
    )
