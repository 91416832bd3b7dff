"""One lane's tokens: their topics by document, and their places by slice and word."""

from typing import NamedTuple

import numpy as np

from aangel.algos.lda.sampler import COUNTS, DENSE, LENGTH, METROPOLIS, SPARSE, START, WAY
from aangel.base.arrays import I64, U32, Array, I64Matrix, grown
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.base.simd import padded
from aangel.data.rows import Rows
from aangel.program import Index, Stored, Worker

MAX_DOCUMENT_TOKENS = 1 << 24
_TOKENS_SORTED_AT_ONCE = 1 << 25
_ALWAYS_DENSE_TOPICS, _DENSE_TOPICS_PER_TOKEN, _MOST_EXACT_TOPICS = 64, 3, 30_000
"""Where the samplers' costs cross. The last is past what docs/benchmarks.md has measured."""


class Bag(NamedTuple):
    """Some documents."""

    starts: I64
    words: U32
    counts: U32


class Slice(NamedTuple):
    words: Index
    word_starts: I64
    owners: U32
    places: U32


def whole_counts(rows: Rows) -> Rows:
    """As entries whose values are uint32."""
    rows = rows.without_zeros()
    values = rows.values if len(rows.values) else np.ones(len(rows.ids), np.uint32)
    is_count = (
        (values >= 0) & (values <= np.uint32(MAX_DOCUMENT_TOKENS)) & (values == np.floor(values))
    )
    if len(odd := values[~is_count]):
        raise InputError(
            f"LDA needs whole counts of words from 0 to {MAX_DOCUMENT_TOKENS:,}; found {odd[0]:g}"
        )
    return rows._replace(values=values.astype(np.uint32))


def ways_for(lengths: Array, topics: int, sampler: str) -> Array:
    if sampler != "auto":
        return np.full(
            len(lengths), {"sparse": SPARSE, "dense": DENSE, "metropolis": METROPOLIS}[sampler]
        )
    is_short = (topics > _ALWAYS_DENSE_TOPICS) & (topics > _DENSE_TOPICS_PER_TOKEN * lengths)
    cost = np.where(is_short, _DENSE_TOPICS_PER_TOKEN * lengths, topics)
    return np.where(cost > _MOST_EXACT_TOPICS, METROPOLIS, np.where(is_short, SPARSE, DENSE))


class Corpus:
    def __init__(self, worker: Worker) -> None:
        self._worker, self.known = worker, KeyMap()
        self._bags: Stored[Bag] = worker.stored()
        self._frequencies = np.zeros((0, 2), np.int64)

    @property
    def frequencies(self) -> Array:
        """The documents and tokens of each word."""
        return self._frequencies[: len(self.known)]

    async def add(self, rows: Rows) -> None:
        def numbered() -> Bag:
            counted = whole_counts(rows)
            bag = Bag(counted.starts, self.known.add(counted.ids), counted.values)
            self._frequencies = grown(self._frequencies, len(self.known))
            _tally(bag.words, bag.counts, self._frequencies)
            return bag

        await self._bags.append(await self._worker.compute(numbered))

    def lay_out_documents(self, kept: Array, topics: int, sampler: str) -> Array:
        """A row for each, as the sampler reads it, and then one that starts after them all."""
        ends = (
            np.append(0, (bag.counts * kept[bag.words]).cumsum(dtype=np.int64))[bag.starts]
            for bag in self._bags
        )
        lengths = np.concatenate([*map(np.diff, ends), [0]])
        if lengths.max() > MAX_DOCUMENT_TOKENS:
            raise InputError(
                f"a document has {lengths.max():,} tokens; the limit is {MAX_DOCUMENT_TOKENS:,}"
            )
        documents = np.empty((len(lengths), WAY + 1), np.int64)
        documents[:, LENGTH], documents[:, WAY] = lengths, ways_for(lengths, topics, sampler)
        for field, sizes in (
            (START, padded(lengths)),
            (COUNTS, padded(topics) * (documents[:, WAY] != SPARSE)),
        ):
            documents[:, field] = sizes.cumsum() - sizes
        if documents[-1, START] >= 2**32:
            raise InputError("a lane can hold 2^32 tokens; use more workers or threads")
        return documents

    async def sliced(self, documents: Array, slices: Array, count: int) -> Stored[Slice]:
        """`slices` has that of each word, or `count` if it is left out."""
        worker, order = self._worker, slices.argsort(kind="stable")
        firsts = slices[order].searchsorted(np.arange(count + 1))
        starts = np.append(0, self.frequencies[order, 1].cumsum())
        step = max(1, count * _TOKENS_SORTED_AT_ONCE // max(1, int(starts[firsts[-1]])))
        result: Stored[Slice] = worker.stored()

        def sort(first: int, stop: int) -> list[Slice]:
            words, base = slice(firsts[first], firsts[stop]), starts[firsts[first]]
            free = np.where(slices < count, -1, -2)
            free[order[words]] = starts[words] - base
            owners, places = np.empty((2, starts[words.stop] - base), np.uint32)
            document = 0
            for bag in self._bags:
                _place_tokens(*bag, documents, document, free, owners, places)
                document += len(bag.starts) - 1
            made = []
            for number in range(first, stop):
                index = worker.index(
                    self.known.keys[order[firsts[number] : firsts[number + 1]]], "words"
                )
                own = starts[firsts[number] : firsts[number + 1] + 1] - base
                made.append(
                    Slice(index, own - own[0], owners[own[0] : own[-1]], places[own[0] : own[-1]])
                )
            return made

        for first in range(0, count, step):
            for each in await worker.compute(sort, first, min(first + step, count)):
                await result.append(each)
        return result


@kernel
def _tally(words: U32, counts: U32, frequencies: I64Matrix) -> None:
    for entry in range(len(words)):
        frequencies[words[entry], 0] += counts[entry] > 0
        frequencies[words[entry], 1] += counts[entry]


@kernel
def _place_tokens(
    starts: I64,
    words: U32,
    counts: U32,
    documents: I64Matrix,
    first: int,
    free: I64,
    owners: U32,
    places: U32,
) -> None:
    """`free` has where each word's next token goes; -1 if it is for another turn, -2 if left
    out."""
    for row in range(len(starts) - 1):
        place = documents[first + row, START]
        for entry in range(starts[row], starts[row + 1]):
            at, count = free[words[entry]], np.int64(counts[entry])
            if at >= 0:
                for token in range(count):
                    owners[at + token], places[at + token] = first + row, place + token
                free[words[entry]] += count
            place += count * (at != -2)
