"""Which format a job's files have, from the first that has content."""

import re
from codecs import BOM_UTF8

from aangel.base.errors import InputError
from aangel.data.document_lines import DOCWORD_HEADER
from aangel.data.options import ReadingOptions
from aangel.data.streams import Stream
from aangel.data.text import Text

_LINES_JUDGED, _LINE_BYTES_JUDGED = 1000, 1000
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"\s*([^\s,;|]+\s+)?(\d+|qid):[^\s:,;]*(\s|$)")
_LONE_LABEL = re.compile(rb"\s*([-+.\deE]+|nan)\s*(#.*)?")
_LABEL_AND_INTEGERS = re.compile(rb"\s*[-+.\deE]+( +\d+)*\s*")
_COUNTS_LINE = re.compile(rb"\s*([-+.\deE]+\s+)?(\d+:[-+.\deE]+\s*)*(#.*)?|\s*[-+.\deE]+\s*")
_IDS_LINE = re.compile(rb"\s*\d+(\s+\d+)*\s*")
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
        _refuse_other_files(stream.name, head)
        if options.format or (options.delimiter and head):
            return options.format or "csv"
        lines = stream.sample().removeprefix(BOM_UTF8).splitlines()
        if lines := [line for line in lines if line.strip() and line.lstrip()[:1] != b"#"]:
            return _of_lines(lines[:_LINES_JUDGED], stream.name, usual)
    if blank:
        raise InputError(f"{text}: no rows found")
    return "libsvm"


def _refuse_other_files(name: str, head: bytes) -> None:
    for mark, found in _OTHER_FILES.items():
        if re.match(mark, head):
            raise InputError(f"{name} is {found}")


def _of_lines(lines: list[bytes], name: str, usual: str | None) -> str:
    if _TABLE_NAME.search(name):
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


def format_of_documents(
    text: Text, options: ReadingOptions, is_table: bool, usual: str | None
) -> str:
    """Lines are plain text, unless most are clearly something else."""
    first = next((number for number, file in enumerate(text.files) if file.size), 0)
    stream = Stream(text, first, options.encoding)
    if options.format or options.delimiter or stream.packing == "parquet":
        return format_of(text, options)
    _refuse_other_files(stream.name, stream.head())
    if is_table or _TABLE_NAME.search(stream.name):
        return "csv"
    if DOCWORD_HEADER.match(sample := stream.sample()):
        return "docword"
    if usual == "text":
        return usual
    lines = sample.removeprefix(BOM_UTF8).splitlines()[:_LINES_JUDGED]
    lines = [line for line in lines if line.strip() and not line.startswith(b"#")]
    if any(b":" in line for line in _if_most_match(_COUNTS_LINE, lines)):
        return "libsvm"
    if not (of_ids := _if_most_match(_IDS_LINE, lines)):
        return "text"
    if usual == "dummy" or any(b"\t" in line for line in of_ids):
        return "dummy"
    raise InputError(
        f"{stream.name}: its lines are whole numbers; give --format dummy if each "
        "is a document's id and then its words' ids, or else --format text"
    )


def _if_most_match(pattern: re.Pattern[bytes], lines: list[bytes]) -> list[bytes]:
    """Most will do, so that a damaged line is reported, and does not turn counts into words."""
    matches = [line for line in lines if pattern.fullmatch(_first_fields(line))]
    return matches if 2 * len(matches) > len(lines) else []


def _first_fields(line: bytes) -> bytes:
    if len(line) <= _LINE_BYTES_JUDGED:
        return line
    return line[:_LINE_BYTES_JUDGED].rpartition(b" ")[0]
