"""Which format a job's files have, from the first that has content."""

import re
from codecs import BOM_UTF8

from aangel.base.errors import InputError
from aangel.data.options import ReadingOptions
from aangel.data.streams import Stream
from aangel.data.text import Text

_LINES_JUDGED = 1000
_LIBSVM_LINE = re.compile(rb"\s*([^\s,;|]+\s+)?(\d+|qid):[^\s:,;]*(\s|$)")
_LONE_LABEL = re.compile(rb"\s*([-+.\deE]+|nan)\s*(#.*)?")
_LABEL_AND_INTEGERS = re.compile(rb"\s*[-+.\deE]+( +\d+)*\s*")
_OTHER_FILES = {
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; give --encoding utf-16",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON; convert it to CSV or Parquet",
    rb"(?s).{257}ustar": "a tar archive; unpack it",
    rb"(?s)[^\n]{0,200}?[\x00-\x06]": "neither text nor Parquet",
}


def format_of(text: Text, options: ReadingOptions, usual: str | None = None) -> str:
    """`usual` is that of the training data, which settles what the lines leave open."""
    blank = True
    for number in range(len(text.files)):
        stream = Stream(text, number, options.encoding)
        if stream.packing == "parquet" and options.format in (None, "parquet"):
            return "parquet"
        head = stream.head()
        blank &= len(head) < 1000 and not head.removeprefix(BOM_UTF8).strip()
        for mark, found in _OTHER_FILES.items():
            if re.match(mark, head):
                raise InputError(f"{stream.name} is {found}")
        if options.format or (options.delimiter and head):
            return options.format or "csv"
        lines = stream.sample().removeprefix(BOM_UTF8).splitlines()
        if lines := [line for line in lines if line.strip() and line.lstrip()[:1] != b"#"]:
            return _of_lines(lines[:_LINES_JUDGED], stream.name, usual)
    if blank:
        raise InputError(f"{text}: no rows found")
    return "libsvm"


def _of_lines(lines: list[bytes], name: str, usual: str | None) -> str:
    if re.search(r"\.[ct]sv(\.\w+)?$", name, re.IGNORECASE):
        return "csv"
    starts_so = b":" in lines[0] or _LONE_LABEL.fullmatch(lines[0])
    if starts_so and any(map(_LIBSVM_LINE.match, lines)):
        return "libsvm"
    if all(map(_LONE_LABEL.fullmatch, lines)):
        return usual or "libsvm"
    if not all(map(_LABEL_AND_INTEGERS.fullmatch, lines)):
        return "csv"
    if usual in ("dummy", "dense"):
        return usual
    raise InputError(
        f"{name}: all fields after the label are whole numbers, which may be ids or values; "
        "give --format dummy or --format dense"
    )
