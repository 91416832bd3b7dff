"""Rows from LIBSVM and dummy files."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from aangel.base.arrays import I64, Bytes, Scratch
from aangel.base.errors import InputError
from aangel.data import libsvm_kernels as kernels
from aangel.data.rows import NO_VALUES, Rows
from aangel.data.text import PADDING, Text, excerpt

SPAN_BYTES = 1 << 21
"""A size that parses fast."""
_SURVEY_BYTES = 1 << 19  # Stays in the CPU's cache between the read and the scans.
_REAL = re.compile(r"[-+]?(inf(inity)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")


class LineParser:
    """For one thread at a time. The rows that it returns last until its next call."""

    def __init__(self, form: str) -> None:
        self._dummy, self._scratch = form == "dummy", Scratch()

    def parse(self, lines: bytes, place: Callable[[int], str]) -> Rows:
        """`place` names the file and line that an offset is in."""
        text = self._scratch("text", len(lines) + PADDING, np.uint8)
        text[:-PADDING], text[-PADDING:] = np.frombuffer(lines, np.uint8), ord("\n")
        if isinstance(parsed := self._parse(text), int):
            raise InputError(f"{place(parsed)}: {_diagnose(text.tobytes(), parsed, self._dummy)}")
        return parsed

    def _parse(self, text: Bytes) -> Rows | int:
        # A row or an entry takes two bytes at least. Room that is never touched is free.
        starts = self._scratch("starts", len(text) // 2, np.int64)
        labels = self._scratch("labels", len(text) // 2, np.float64)
        ids = self._scratch("ids", len(text) // (2 if self._dummy else 4), np.uint64)
        values = self._scratch("values", len(text) // 4, np.float32)
        totals = np.zeros(3, np.int64)
        if (fault := kernels.parse(text, self._dummy, starts, ids, values, labels, totals)) >= 0:
            return fault
        rows, entries = totals[kernels.ROWS], totals[kernels.ENTRIES]
        values = values[:entries] if totals[kernels.NOT_ALL_ONES] else NO_VALUES
        return Rows(starts[: rows + 1], ids[:entries], values, labels[:rows])


class LibsvmReader(LineParser):
    """Reads any rows of plain files, which saves holding them twice."""

    def __init__(self, text: Text, form: str = "libsvm") -> None:
        super().__init__(form)
        self._text = text

    def survey(self, part: int, parts: int) -> tuple[I64, int]:
        """In one of `parts` equal stretches of the text: where rows start, and about how many
        entries they have."""
        size, entries, found = self._text.size, 0, [np.empty(0, np.int64)]
        stretch = (size * part // parts, size * (part + 1) // parts)
        for span in self._text.spans(*stretch, _SURVEY_BYTES):
            text = self._text.read([span], self._scratch)
            starts = self._scratch("starts", len(text) // 2, np.int64)
            totals = np.zeros(2, np.int64)
            kernels.find_rows(text, self._dummy, starts, totals)
            found.append(starts[: totals[kernels.ROWS]] + span[0])
            entries += int(totals[kernels.ENTRIES])
        return np.concatenate(found), entries

    def read(self, spans: Sequence[Sequence[int]]) -> Rows:
        """The rows in these spans of whole lines."""
        parsed = self._parse(self._text.read(spans, self._scratch))
        if isinstance(parsed, Rows):
            return parsed
        self.check()
        raise InputError(f"{self._text} changed while it was read")

    def check(self) -> None:
        """Lanes read out of order, but the user should hear about the first broken line."""
        for start, stop in self._text.spans(0, self._text.size, SPAN_BYTES):
            lines = self._text.read([(start, stop)], self._scratch).tobytes()
            self.parse(lines, lambda offset: self._text.describe(start + offset))  # noqa: B023


def _diagnose(text: bytes, offset: int, dummy: bool) -> str:
    before = text[text.rfind(b"\n", 0, offset) + 1 : offset]
    token = re.split(rb"[ \t\r\n]", text[offset : offset + 200])[0].decode(errors="replace")
    key, colon, value = token.partition(":")
    if text.startswith(b"\r", offset):
        return "lines must end in LF or CRLF, not in CR alone"
    if not colon and not before.decode("utf-8-sig", "replace").strip():
        problem = "expected one finite number as the label"
    elif key.isascii() and key.isdigit() and int(key) >= 2**64:
        problem = "expected an index below 2^64"
    elif dummy:
        problem = "expected an index"
    elif key.isdigit() and _REAL.fullmatch(value.lower()):
        problem = "expected a value within ±3.4e38"
    else:
        problem = "expected index:value"
    return f'{problem}, found "{excerpt(token)}"'
