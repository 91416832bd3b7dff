"""Rows from LIBSVM files."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from aangel.base.arrays import I64, Scratch
from aangel.base.errors import InputError
from aangel.data import libsvm_kernels as kernels
from aangel.data.files import Text
from aangel.data.rows import NO_VALUES, Rows

_SURVEY_BYTES = 1 << 19  # Stays in the CPU's cache between the read and the scans.
_SPAN_BYTES = 1 << 21
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
    b"PAR1": "Parquet",
    b"\xff\xfe": "UTF-16",
    b"\xfe\xff": "UTF-16",
}


class LibsvmReader:
    """For one thread at a time. The rows that it returns last until its next call."""

    def __init__(self, text: Text) -> None:
        self._text, self._scratch = text, Scratch()

    def survey(self, part: int, parts: int) -> tuple[I64, int]:
        """In one of `parts` equal stretches of the text: where rows start, and about how many
        entries they have."""
        size, entries, found = self._text.size, 0, [np.empty(0, np.int64)]
        stretch = (size * part // parts, size * (part + 1) // parts)
        for span in self._text.spans(*stretch, _SURVEY_BYTES):
            text = self._text.read([span], self._scratch)
            starts, totals = (
                self._scratch("starts", len(text) // 2, np.int64),
                np.zeros(2, np.int64),
            )
            kernels.find_rows(text, starts, totals)
            found.append(starts[: totals[kernels.ROWS]] + span[0])
            entries += int(totals[kernels.ENTRIES])
        return np.concatenate(found), entries

    def read(self, spans: Sequence[Sequence[int]]) -> Rows:
        """The rows in these spans of whole lines."""
        parsed = self._parse(spans)
        if isinstance(parsed, Rows):
            return parsed
        # Lanes read out of order, but the user should hear about the first broken line.
        for span in self._text.spans(0, self._text.size, _SPAN_BYTES):
            if isinstance(offset := self._parse([span]), int):
                text = self._text.read([span], self._scratch)
                where = self._text.describe(span[0] + offset)
                raise InputError(f"{where}: {_diagnose(text.tobytes(), offset)}")
        raise InputError(f"{self._text} changed while it was read")

    def _parse(self, spans: Sequence[Sequence[int]]) -> Rows | int:
        text = self._text.read(spans, self._scratch)
        # A row takes two bytes at least and an entry four. Room that is never touched is free.
        starts = self._scratch("starts", len(text) // 2, np.int64)
        labels = self._scratch("labels", len(text) // 2, np.float64)
        ids = self._scratch("ids", len(text) // 4, np.uint64)
        values = self._scratch("values", len(text) // 4, np.float32)
        totals = np.zeros(3, np.int64)
        if (fault := kernels.parse(text, starts, ids, values, labels, totals)) >= 0:
            return fault
        rows, entries = totals[kernels.ROWS], totals[kernels.ENTRIES]
        values = values[:entries] if totals[kernels.NOT_ALL_ONES] else NO_VALUES
        return Rows(starts[: rows + 1], ids[:entries], values, labels[:rows])


def spans_in_order(text: Text) -> Iterator[tuple[int, int]]:
    """The whole text, in spans of a size that parses fast."""
    return text.spans(0, text.size, _SPAN_BYTES)


def _diagnose(text: bytes, offset: int) -> str:
    before = text[text.rfind(b"\n", 0, offset) + 1 : offset]
    for signature, kind in _SIGNATURES.items():
        if not before and text.startswith(signature, offset):
            return f"expected LIBSVM text in UTF-8, found a {kind} file"
    token = re.split(rb"[ \t\r\n]", text[offset : offset + 200])[0].decode(errors="replace")
    shown = repr(token[:60] + "..." * (len(token) > 60))[1:-1]
    key, colon, value = token.partition(":")
    if text.startswith(b"\r", offset):
        return "lines must end in LF or CRLF, not in CR alone"
    if not colon and not before.decode("utf-8-sig", "replace").strip():
        problem = "expected one finite number as the label"
    elif key.isascii() and key.isdigit() and int(key) >= 2**64:
        problem = "expected an index below 2^64"
    elif key.isdigit() and re.fullmatch(
        r"[-+]?(inf(inity)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", value.lower()
    ):
        problem = "expected a value within ±3.4e38"
    else:
        problem = "expected index:value"
    return f'{problem}, found "{shown}"'
