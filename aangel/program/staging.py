"""One lane's reading of its share of an input, from start to end, into pieces in binary form."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import numpy as np

from aangel.base.arrays import Arena, Take
from aangel.base.errors import InputError
from aangel.base.keymap import narrowest
from aangel.data.converter import Converted, Converter
from aangel.data.kinds import Evidence
from aangel.data.picking import joined
from aangel.data.reader import Piece
from aangel.data.rows import Rows
from aangel.data.schema import LABEL, MAX_CLASSES, Schema
from aangel.data.selection import Selection
from aangel.data.words import Tokeniser
from aangel.program.store import Stored

if TYPE_CHECKING:
    from aangel.program.worker import Worker

_MOST_PIECES_IN_HAND = 8


class Staging:
    def __init__(self, worker: Worker, schema: Schema | None, words_in: str | None) -> None:
        """`words_in` names the column of a table of documents."""
        self._worker, self._schema, self._arena = worker, schema, Arena()
        self.selection = Selection(schema, labelled=True, training=True) if schema else None
        self.converter: Converter | Tokeniser | None = None
        if words_in:
            self.converter = Tokeniser(words_in, learns=True)
        elif self.selection:
            self.converter = Converter(self.selection, learns=True)
        self.evidence = Evidence.none(schema) if schema else None
        self.pieces: Stored[Rows] = worker.stored()
        self.first_rows, self.entries = [0], 0
        """`first_rows` has that of each piece, and then the number of rows."""
        self.label_names: dict[float, str] = {}
        self.widths: set[int] = set()
        """Of the pieces' dense parts. They differ if only some of a column's vectors are dense."""

    async def read(self, pieces: AsyncIterator[Piece], on_progress: Callable[[int], None]) -> None:
        """Several are parsed at once, so a file that cannot be split still uses all threads."""
        compute, in_hand = self._worker.compute, deque[asyncio.Future[Converted]]()
        try:
            async for piece in pieces:
                take = self._arena.take if self.pieces.has_room else np.empty
                in_hand.append(compute.submit(self._convert, piece, take))
                if len(in_hand) >= min(compute.threads, _MOST_PIECES_IN_HAND):
                    await self._keep(await in_hand.popleft())
                    on_progress(self.first_rows[-1])
            while in_hand:
                await self._keep(await in_hand.popleft())
        finally:
            for abandoned in in_hand:
                if not abandoned.cancel():
                    abandoned.exception()  # Or asyncio would log it.

    async def make_sparse(self) -> None:
        pieces, self.pieces = self.pieces, self._worker.stored()
        for place in range(len(pieces)):
            await self.pieces.append(await self._worker.compute(pieces[place].sparse))
            pieces.forget(place)

    def _convert(self, piece: Piece, take: Take) -> Converted:
        if isinstance(found := piece(), Rows):
            narrow = found._replace(ids=found.ids.astype(narrowest(found.ids), copy=False))
            return Converted(joined([narrow]), None, {})
        assert self.converter
        return self.converter.convert(found, take)

    async def _keep(self, converted: Converted) -> None:
        rows, evidence, names = converted
        if self.evidence and evidence:
            self.evidence = self.evidence.plus(evidence)
        add_label_names(self.label_names, names, self._schema)
        if rows.height:
            await self.pieces.append(rows)
            self.widths.add(rows.dense.shape[1])
            self.first_rows.append(self.first_rows[-1] + rows.height)
            self.entries += len(rows.ids) + rows.dense.size


def add_label_names(known: dict[float, str], more: dict[float, str], schema: Schema | None) -> None:
    """Of two spellings of a label, such as True and true, the same one is always kept."""
    for number, name in more.items():
        known[number] = min(name, known.get(number, name))
    if schema and len(known) > MAX_CLASSES:
        label = schema.having(LABEL)[0].name
        raise InputError(
            f"the labels in {label!r} have more than the {MAX_CLASSES:,} classes allowed"
        )
