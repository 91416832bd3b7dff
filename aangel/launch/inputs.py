"""A job's inputs: how lanes hear of each, and who serves those in the client's memory."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from aangel.base import urls
from aangel.base.arrays import F64, Array
from aangel.data.libsvm import LibsvmReader
from aangel.data.matrix import MatrixSource
from aangel.data.options import LINE_FORMATS, ReadingOptions
from aangel.data.reader import Reader
from aangel.data.rows import NO_WEIGHTS
from aangel.data.schema import Schema
from aangel.data.selection import Selection
from aangel.data.sources import as_paths, is_mappings, is_spread
from aangel.data.stamps import file_checksum, stamp
from aangel.data.streams import Stream
from aangel.data.text import Text

if TYPE_CHECKING:
    from aangel.data.frames import Frame

_BYTES_PER_ENTRY, _PACKED_BYTES_PER_ENTRY = 8, 2


class Source(Protocol):
    def read(self, spans: Sequence[Sequence[int]]) -> Sequence[Array]: ...

    def identity(self) -> Any:
        """Values that differ if the content does."""


class Files(NamedTuple):
    """For hosts that do not have them."""

    text: Text
    form: str

    def read(self, spans: Sequence[Sequence[int]]) -> list[Array]:
        text = np.empty(sum(stop - start for start, stop in spans), np.uint8)
        self.text.fill(spans, text.data)
        return [text]

    def survey(self, part: int, parts: int) -> tuple[Array, int]:
        return LibsvmReader(self.text, self.form).survey(part, parts)

    def stamps(self) -> list[Any]:
        """For other hosts to compare their copies with. A URL is the same file everywhere."""
        return [
            None if urls.is_url(path) else stamp(path, size) for path, size, _ in self.text.files
        ]

    def identity(self) -> list[Any]:
        return [[stamp(path, size), partition] for path, size, partition in self.text.files]

    def checksum(self, number: int) -> int:
        path, size, _ = self.text.files[number]
        return file_checksum(path, *stamp(path, size) or ())


class _FrameRows(NamedTuple):
    frame: Frame

    def read(self, spans: Sequence[Sequence[int]]) -> list[Array]:
        return [self.frame.message(start, stop) for start, stop in spans]

    def identity(self) -> Any:
        step = self.frame.piece_rows
        return [
            zlib.crc32(self.frame.message(at, at + step).data)
            for at in range(0, self.frame.height, step)
        ]


class _Arrays(NamedTuple):
    arrays: Sequence[Array]

    def read(self, spans: Sequence[Sequence[int]]) -> list[Array]:
        ((start, stop),) = spans
        return [array[start:stop].copy() for array in self.arrays]

    def identity(self) -> Any:
        return self.arrays


class Input(NamedTuple):
    described: dict[str, Any]
    entries: int
    """Roughly."""
    source: Source

    @classmethod
    def of_files(cls, reader: Reader, schema: Schema | None = None, follows: bool = False) -> Self:
        """A table that `follows` takes the training data's schema, but for the label."""
        text, options = reader.text, reader.options
        streams = (Stream(text, number, options.encoding) for number in range(len(text.files)))
        remote = any(urls.is_url(file.path) for file in text.files)
        plain = (
            reader.form in LINE_FORMATS and not remote and all(stream.splits for stream in streams)
        )
        packed = Stream(text, len(text.files) - 1, None).packing
        described = {
            "kind": "plain lines" if plain else "files",
            "files": text.files,
            "format": reader.form,
        }
        described |= _staged(str(text), options, schema, follows)
        entries = text.size // (_PACKED_BYTES_PER_ENTRY if packed else _BYTES_PER_ENTRY)
        return cls(described, entries, Files(text, reader.form))

    @classmethod
    def of_frame(cls, frame: Frame, schema: Schema, follows: bool = False) -> Self:
        selection = Selection(schema, labelled=True)
        if is_spread(frame):
            from aangel.launch.delivery import Delivery

            # No lane sees the whole, so none may guess at what 1,234 means.
            options = dataclasses.replace(frame.options, decimal=frame.options.decimal or "point")
            delivery = Delivery(frame, selection.places(frame.layout(())[0]))
            described = {"kind": "partitions", **_staged(frame.name, options, schema, follows)}
            return cls(described, 0, delivery)
        frame = frame.selected(selection)
        described = {"kind": "frame", "rows": frame.height, "piece rows": frame.piece_rows}
        described |= _staged(frame.name, frame.options, schema, follows)
        return cls(described, frame.height * len(schema.features), _FrameRows(frame))

    @classmethod
    def of_matrix(
        cls, matrix: Any, labels: F64, weights: F64 = NO_WEIGHTS, infinite: bool = False
    ) -> Self:
        source = MatrixSource(matrix, labels, weights, not infinite)
        described = {"kind": "matrix", "rows": source.height, "entries": source.entries}
        return cls(described, source.entries, source)

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> Self:
        """For `Worker.slices`."""
        rows, cells = len(arrays[0]), sum(array.size for array in arrays)
        return cls({"rows": rows, "width": max(1, cells // max(1, rows))}, cells, _Arrays(arrays))


def _staged(
    name: str, options: ReadingOptions, schema: Schema | None, follows: bool
) -> dict[str, Any]:
    stored = schema and schema.stored()
    return {
        "name": name,
        "reading": options.only(ReadingOptions),
        "schema": stored,
        "follows": follows,
    }


def as_pair(data: Any) -> tuple[Any, Any]:
    """The features and labels of (X, y). Anything else is features alone."""
    paired = isinstance(data, tuple | list) and len(data) == 2 and not as_paths(data)
    paired = paired and not is_mappings(data)
    return (data[0], data[1]) if paired else (data, None)
