"""How a file of delimited text is laid out, and its rows as that layout cuts them."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.data.row_ends import last_row_end
from aangel.data.text import MAX_LINE_BYTES

_STAND_IN = "\x1f"
ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')
_QUOTED_CELL = rb'(?s)(?<![^%b\r\n]) *"[^"\\]*(?:(?:\\.|"")[^"\\]*)*"'
_UNESCAPED = {b'\\"': b'""', b"\\\\": b"\\"}
_UNEVEN_SPACES = (b"  ", b"\t", b" \n", b"\n ", b"\r")

Row = tuple[int, list[str]]
"""How many lines come before it, and its cells."""


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool = True
    backslashes: bool = False
    """Whether they escape quotes, as Spark's do."""
    width: int = 0
    names: list[str] | None = None
    header_line: bytes = b""
    start: int = 0
    """The offset of the first row of data."""
    may_be_data: bool = False
    """Whether its names are only words above other words."""

    @property
    def character(self) -> str:
        """The delimiter of `evened` text."""
        return _STAND_IN if self.delimiter == "::" else self.delimiter

    @property
    def csv_settings(self) -> dict[str, Any]:
        """For the csv module to read or write `evened` text."""
        unquoted = {} if self.quotes else {"quoting": csv.QUOTE_NONE, "quotechar": None}
        return {"delimiter": self.character, **unquoted}

    def evened(self, lines: bytes) -> bytes:
        """The same lines, with a delimiter of one byte, standard quotes and no byte-order mark."""
        if not lines.isascii():  # Files that were joined end to end each have their mark.
            lines = lines.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
        if self.quotes and b"\\" in lines and (self.backslashes or ESCAPED_QUOTE.search(lines)):
            lines = re.sub(_QUOTED_CELL % re.escape(self.delimiter[-1].encode()), _unescaped, lines)
        if self.delimiter == "::":
            return lines.replace(b"::", _STAND_IN.encode())
        if self.delimiter == " " and (
            lines != lines.strip(b" ") or any(each in lines for each in _UNEVEN_SPACES)
        ):
            return b"\n".join(b" ".join(line.split()) for line in lines.split(b"\n"))
        return lines

    def last_row_end(self, lines: bytes, state: Array) -> int:
        text, header = (np.frombuffer(each, np.uint8) for each in (lines, self.header_line))
        return last_row_end(
            text, ord(self.delimiter[-1]), self.quotes, self.backslashes, header, state
        )

    def without_blank_end(self, lines: bytes) -> bytes:
        """Up to the end of the last line that has more than blanks and delimiters."""
        filled = len(lines.rstrip(b" \t\r\n" + self.delimiter.encode()))
        return lines[: filled and (lines.find(b"\n", filled) + 1 or len(lines))]

    def rows(self, lines: bytes, keep_empty: bool = False) -> Iterator[Row]:
        """All but the blank ones. This is for small or untidy text, as it is slow.

        With `keep_empty`, a full row of empty cells is not blank. A lone cell must be in quotes.
        """
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        text = io.StringIO(self.evened(lines).decode(errors="replace"), newline="").readlines()
        reader, line = csv.reader(text, skipinitialspace=True, **self.csv_settings), 0
        for cells in reader:
            if any(map(str.strip, cells)) or (
                keep_empty and len(cells) == self.width and (self.width > 1 or '"' in text[line])
            ):
                yield line, cells
            line = reader.line_num


def _unescaped(cell: re.Match[bytes]) -> bytes:
    """Any other backslash stays, as in a Windows path."""
    return re.sub(rb'\\["\\]', lambda pair: _UNESCAPED[pair[0]], cell[0])
