"""Draws tokens' topics, word by word (Griffiths and Steyvers, 2004; Yu et al., 2015).

A token takes topic k in proportion to (its document's count of k + alpha) × `chances[k]`, where
`chances[k]` is (the word's count in k + eta) / (k's count + eta × words), all without the token.
Between words `chances` changes only where their counts are not 0. A document has one of three ways:

- SPARSE adds up the chances of its other tokens' topics, and so needs no counts. It is exact.
- DENSE multiplies all its counts with the chances. It is exact.
- METROPOLIS proposes from each factor in turn, and accepts by the other (Yuan et al., 2015).
"""

from typing import Any

import numpy as np

from aangel.base import simd
from aangel.base.arrays import F32, F64, I32, I64, U16, U32, I32Matrix, I64Matrix
from aangel.base.hashing import random_word
from aangel.base.intrinsics import count_ones, prefetch
from aangel.base.kernel import helper, kernel
from aangel.base.simd import WIDTH, Vector

START, LENGTH, COUNTS, WAY = range(4)
"""Of a document: its span of the topics, which is padded to whole vectors, and where its counts
are."""
SPARSE, DENSE, METROPOLIS = range(3)
CHUNK = 64
"""Topics whose chances share a sum."""
_AHEAD, _UNIT = 8, np.float32(2.0**-21)


@helper
def _uniform(word: Any, part: int) -> Any:
    """One of the three in a random word."""
    return (
        np.float32(np.int32(word >> np.uint64(21 * part) & np.uint64(2**21 - 1))) + np.float32(0.5)
    ) * _UNIT


@helper
def _find(weights: F32, first: Any, size: Any, sums: Vector, word: Any) -> Any:
    """Draw a place among `size` weights, whose vectors add up to `sums`: first a column, then a
    row."""
    running = simd.running_sums(sums)
    target = simd.splat(simd.element(running, WIDTH - 1) * _uniform(word, 0))
    column = min(count_ones(simd.at_most(running, target)), WIDTH - 1)
    rest, place, reached = simd.element(sums, column) * _uniform(word, 1), column, np.float32(0)
    for row in range(size // WIDTH - 1):
        reached += weights[np.uint64(first + column + row * WIDTH)]
        place += WIDTH * (reached <= rest)
    return place


@helper
def _find_in(weights: F32, first: Any, size: Any, word: Any) -> Any:
    sums = simd.splat(0)
    for at in range(first, first + size, WIDTH):
        sums = sums + simd.load(weights, at)
    return _find(weights, first, size, sums, word)


@helper
def _by_chances(state: Any, word: Any) -> Any:
    """Rounding may give a topic past the last."""
    chances, chunks = state[2], state[4]
    chunk = _find_in(chunks, 0, len(chunks), word) if len(chances) > CHUNK else 0
    first = min(chunk * CHUNK, len(chances) - CHUNK)
    return first + _find_in(chances, first, CHUNK, random_word(word, 0))


@helper
def _count(state: Any, topic: Any, in_word: Any, in_all: int, priors: Any) -> float:
    """Change a topic's counts. Returns the change in its chance."""
    counts, sizes, chances, exact_chunks, chunks = state
    own = np.uint64(topic)
    counts[own] += in_word
    sizes[own] += in_all
    chance = (np.float32(counts[own]) + priors[1]) / (np.float32(sizes[own]) + priors[2])
    change, chances[own] = np.float64(chance) - np.float64(chances[own]), chance
    if len(chunks):
        chunk = own // np.uint64(CHUNK)
        exact_chunks[chunk] += change
        chunks[chunk] = exact_chunks[chunk]
    return float(change)


@helper
def _sparse(
    state: Any, document: I64, topics: U16, smoothing: float, weights: F32, word: Any
) -> Any:
    sums, size = simd.splat(0), document[LENGTH] + -document[LENGTH] % WIDTH
    for at in range(0, size, WIDTH):
        own = simd.gather(state[2], topics, document[START] + at)
        simd.store(weights, at, own)
        sums = sums + own
    mass = simd.total(sums)
    if (mass + smoothing) * _uniform(word, 2) < mass:
        return np.int64(topics[np.uint64(document[START] + _find(weights, 0, size, sums, word))])
    return _by_chances(state, word)


@helper
def _dense(
    chances: F32, counts: F32, first: Any, size: int, alpha: Any, weights: F32, word: Any
) -> Any:
    sums = simd.splat(0)
    for at in range(0, size, WIDTH):
        own = (simd.load(counts, first + at) + simd.splat(alpha)) * simd.load(chances, at)
        simd.store(weights, at, own)
        sums = sums + own
    return _find(weights, 0, size, sums, word)


@helper
def _metropolis(state: Any, document: I64, token: Any, arrays: Any, alpha: Any, word: Any) -> Any:
    (place, topic), (topics, counts), chances, count = token, arrays, state[2], len(state[1])
    own, others = counts[document[COUNTS] :], document[LENGTH] - 1
    proposed = min(_by_chances(state, word), count - 1)
    if (own[topic] + alpha) * _uniform(word, 2) < own[proposed] + alpha:
        topic = proposed
    for step in range(1, 3):
        more = random_word(word, step)
        target = (others + count * np.float64(alpha)) * (
            np.float64(np.int64(more >> np.uint64(21))) / 2**43
        )
        other = document[START] + min(int(target), others)
        proposed = np.int64(topics[np.uint64(other + (other >= place) * (target < others))])
        proposed = proposed if target < others else min(int((target - others) / alpha), count - 1)
        topic = proposed if chances[topic] * _uniform(more, 0) < chances[proposed] else topic
    return topic


@helper
def _prefetch(
    at: int, owners: U32, places: U32, documents: I64Matrix, topics: U16, counts: F32, size: int
) -> None:
    prefetch(documents, owners[np.uint64(min(at + 2 * _AHEAD, len(owners) - 1))])
    coming = np.uint64(min(at + _AHEAD, len(owners) - 1))
    document = documents[owners[coming]]
    prefetch(topics, places[coming])
    if document[WAY] == DENSE:
        for line in range(0, size, WIDTH):
            prefetch(counts, document[COUNTS] + line)
    elif document[WAY] == SPARSE:
        for line in range(0, document[LENGTH] + WIDTH, 2 * WIDTH):
            prefetch(topics, document[START] + line)


@kernel
def sample(
    word_starts: I64,
    owners: U32,
    places: U32,
    starts: I64,
    cells: I32Matrix,
    documents: I64Matrix,
    topics: U16,
    document_counts: F32,
    sizes: I64,
    alpha: float,
    eta: float,
    words: int,
    seed: int,
    counts: I32,
    chances: F32,
    exact_chunks: F64,
    chunks: F32,
    weights: F32,
    touched: I32,
    change_starts: I64,
    changes: I32Matrix,
) -> None:
    """Each token has its document in `owners`, and its place among `topics`. `starts` and `cells`
    are the words' counts, and their changes come out in the same form.

    The topic after the last has the chance 0, and stands for padding and for the token in hand.
    """
    state, count = (counts, sizes, chances, exact_chunks, chunks), len(sizes)
    priors = (np.float32(alpha), np.float32(eta), np.float32(eta * words))
    size = count + -count % WIDTH
    mass, written = 0.0, 0
    for topic in range(count):
        mass += _count(state, topic, 0, 0, priors)
    for word in range(len(word_starts) - 1):
        listed = 0
        for cell in range(starts[word], starts[word + 1]):
            mass += _count(state, cells[cell, 0], cells[cell, 1], 0, priors)
            touched[listed], listed = cells[cell, 0], listed + 1
        for at in range(max(0, word_starts[word]), word_starts[word + 1]):
            _prefetch(at, owners, places, documents, topics, document_counts, size)
            document, place, random = documents[owners[at]], places[at], random_word(seed, at)
            old = np.int64(topics[place])
            mass += _count(state, old, -1, -1, priors)
            if document[WAY] == SPARSE:
                topics[place] = count
                new = _sparse(state, document, topics, alpha * mass, weights, random)
                new = new if new < count else old
            else:
                document_counts[np.uint64(document[COUNTS] + old)] -= 1
                if document[WAY] == DENSE:
                    new = _dense(
                        chances, document_counts, document[COUNTS], size, priors[0], weights, random
                    )
                    new = new if new < count else old
                else:
                    arrays = (topics, document_counts)
                    new = _metropolis(
                        state, document, (np.int64(place), old), arrays, priors[0], random
                    )
                document_counts[np.uint64(document[COUNTS] + new)] += 1
            mass += _count(state, new, 1, 1, priors)
            topics[place], touched[np.uint64(listed)] = new, new
            listed += (counts[np.uint64(new)] == 1) & (new != old)
        for cell in range(starts[word], starts[word + 1]):
            counts[np.uint32(cells[cell, 0])] -= cells[cell, 1]
        for changed in touched[:listed]:
            change = counts[np.uint32(changed)]
            changes[np.uint64(written), 0], changes[np.uint64(written), 1] = changed, change
            written += change != 0
            mass += _count(state, changed, -change, 0, priors)
        change_starts[word + 1] = written


@kernel
def count_topics(documents: I64Matrix, topics: U16, counts: F32) -> None:
    for number in range(len(documents)):
        document = documents[number]
        if document[WAY] != SPARSE:
            for topic in topics[document[START] : document[START] + document[LENGTH]]:
                counts[document[COUNTS] + topic] += 1


@kernel
def documents_likelihood(documents: I64Matrix, topics: U16, logs: F64, counts: I32) -> float:
    """The logarithm of the chance of each token's topic, given those before it in its document, but
    for the denominators. `logs[n]` is log(n + alpha)."""
    total = 0.0
    for number in range(len(documents)):
        own = topics[documents[number, START] :][: documents[number, LENGTH]]
        for topic in own:
            total += logs[np.uint32(counts[topic])]
            counts[topic] += 1
        for topic in own:
            counts[topic] = 0
    return total
