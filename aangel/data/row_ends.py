"""Where the rows of delimited text end, given that a quoted cell may hold newlines."""

from typing import Any

import numpy as np

from aangel.base.arrays import I64, Bytes
from aangel.base.intrinsics import match_mask, trailing_zeros
from aangel.base.kernel import helper, kernel

QUOTED, UNTIDY, STRAY = range(3)
"""Places in the state: whether the text so far ends within quotes, whether it has a row that a
strict parser would misread, and whether the next row has a quote that closes amid a later line."""
_NEWLINE, _RETURN, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'


@helper
def _marks(text: Bytes, at: int) -> Any:
    """The quotes and newlines among up to 64 bytes."""
    if at + 64 <= len(text):
        return match_mask(text, at, _QUOTE) | match_mask(text, at, _NEWLINE)
    marks = np.uint64(0)
    for place in range(len(text) - at):
        is_mark = text[at + place] == _QUOTE or text[at + place] == _NEWLINE
        marks |= np.uint64(is_mark) << np.uint64(place)
    return marks


@helper
def _past_byte_order_mark(text: Bytes, at: int) -> int:
    if at + 3 < len(text) and text[at] == 0xEF and text[at + 1] == 0xBB and text[at + 2] == 0xBF:
        return at + 3
    return at


@helper
def _is_no_data(text: Bytes, start: int, delimiter: int, header: Bytes) -> bool:
    """Whether a line has only empty cells, or repeats the header."""
    at = _past_byte_order_mark(text, start)
    same = 0
    while same < len(header) and at + same < len(text) and text[at + same] == header[same]:
        same += 1
    while at < len(text) and text[at] != _NEWLINE:
        if text[at] > _SPACE and text[at] != delimiter and text[at] != _QUOTE:
            return same == len(header) and same > 0
        at += 1
    return at - start > int(text[at - 1] == _RETURN)


@helper
def _is_amid_cell(text: Bytes, quote: int, delimiter: int) -> bool:
    """Whether text follows a quote that is neither doubled nor escaped."""
    at = quote + 1
    if (at < len(text) and text[at] == _QUOTE) or (quote > 0 and text[quote - 1] == _BACKSLASH):
        return False
    while at < len(text) and text[at] != delimiter and text[at] != _NEWLINE:
        if text[at] > _SPACE:
            return True
        at += 1
    return False


@kernel
def last_row_end(
    text: Bytes, delimiter: int, quotes: bool, backslashes: bool, header: Bytes, state: I64
) -> int:
    """Of whole lines that go on from `state`; 0 if no row ends in them."""
    quoted, end, closed_at = state[QUOTED] != 0, 0, -2
    spans_lines = quoted
    untidy = not quoted and _is_no_data(text, 0, delimiter, header)
    for window in range(0, len(text), 64):
        marks = _marks(text, window)
        while marks:
            at = window + trailing_zeros(marks)
            marks &= marks - np.uint64(1)
            before = at - 1
            if text[at] == _NEWLINE:
                spans_lines = quoted
                if not quoted:
                    end = at + 1
                    untidy |= _is_no_data(text, end, delimiter, header)
            elif quoted:
                while backslashes and before >= 0 and text[before] == _BACKSLASH:
                    before -= 1
                quoted, closed_at = (at - before) % 2 == 0, at
                if spans_lines and not quoted and _is_amid_cell(text, at, delimiter):
                    state[STRAY] = True
                    return end
            elif quotes:
                while before >= 0 and text[before] == _SPACE and delimiter != _SPACE:
                    before -= 1
                previous = text[before] if before >= 0 else _NEWLINE
                opens = previous == delimiter or previous == _NEWLINE or previous == _RETURN
                opens |= at >= 3 and _past_byte_order_mark(text, at - 3) == at
                spans_lines &= not opens
                quoted, untidy = opens or closed_at == at - 1, untidy | (opens and before < at - 1)
    state[QUOTED], state[UNTIDY] = quoted, state[UNTIDY] | untidy
    return end if quoted else len(text)
