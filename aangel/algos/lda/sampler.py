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
def _find(weights: F32, first: Any, size: Any, sums: Vector, other: Any, word: Any) -> Any:
    """Draw a place among `size` weights, whose vectors add up to `sums`: first a column, then a
    row. The `other` weight gives -1."""
    running = simd.running_sums(sums)
    total = simd.element(running, WIDTH - 1)
    target = (total + other) * _uniform(word, 0)
    if target >= total:
        return -1
    column = count_ones(simd.at_most(running, simd.splat(target)))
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
    return max(0, _find(weights, first, size, sums, np.float32(0), word))


@helper
def _by_chances(state: Any, word: Any) -> Any:
    """Rounding may give a topic past the last."""
    chances, chunks = state[2], state[4]
    chunk = _find_in(chunks, 0, len(chunks), word) if len(chances) > CHUNK else 0
    first = min(chunk * CHUNK, len(chances) - CHUNK)
    return first + _find_in(chances, first, CHUNK, random_word(word, 0))


@helper
def _chance(state: Any, topic: Any, more: int) -> Any:
    """With so many more of the word's tokens in the topic."""
    in_word, in_all = state[0][np.uint64(topic)] + more, state[1][np.uint64(topic)] + more
    return (np.float32(in_word) + state[5]) / (np.float32(in_all) + state[6])


@helper
def _count(state: Any, topic: Any, in_word: Any, in_all: int) -> float:
    """Change a topic's counts. Returns the change in its chance."""
    counts, sizes, chances, exact_chunks, chunks, _, _, all_dense = state
    own = np.uint64(topic)
    counts[own] += in_word
    sizes[own] += in_all
    chance = _chance(state, topic, 0)
    change, chances[own] = np.float64(chance) - np.float64(chances[own]), chance
    if not all_dense:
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
    place = _find(weights, 0, size, sums, np.float32(smoothing), word)
    if place < 0:
        return _by_chances(state, random_word(word, 1))
    return np.int64(topics[np.uint64(document[START] + place)])


@helper
def _dense(state: Any, counts: F32, first: Any, old: Any, size: int, room: Any, word: Any) -> Any:
    """The token is still counted. Most stay, and then write nothing that the next must wait for."""
    alpha, weights, sums = room[0], room[1], simd.splat(0)
    for at in range(0, size, WIDTH):
        own = (simd.load(counts, first + at) + simd.splat(alpha)) * simd.load(state[2], at)
        own = simd.without(own, old - at)
        simd.store(weights, at, own)
        sums = sums + own
    staying = (counts[np.uint64(first + old)] - np.float32(1) + alpha) * _chance(state, old, -1)
    new = _find(weights, 0, size, sums, staying, word)
    return old if new < 0 else new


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
def _prefetch(at: int, tokens: Any, lane: Any, size: int, all_dense: bool) -> None:
    (_, owners, places), (documents, topics, counts) = tokens, lane
    coming = np.uint64(min(at + _AHEAD, len(owners) - 1))
    prefetch(topics, places[coming])
    if not all_dense:
        prefetch(documents, owners[np.uint64(min(at + 2 * _AHEAD, len(owners) - 1))])
    document = documents[owners[coming]]
    if all_dense or document[WAY] == DENSE:
        for line in range(0, size, WIDTH):
            prefetch(counts, (owners[coming] * size if all_dense else document[COUNTS]) + line)
    elif document[WAY] == SPARSE:
        for line in range(0, document[LENGTH] + WIDTH, 2 * WIDTH):
            prefetch(topics, document[START] + line)


@helper
def _sample(
    tokens: Any, pulled: Any, lane: Any, state: Any, size: int, room: Any, seed: int
) -> None:
    (word_starts, owners, places), (starts, cells) = tokens, pulled
    documents, topics, document_counts = lane
    alpha, weights, touched, change_starts, changes = room
    counts, count, all_dense = state[0], len(state[1]), state[7]
    mass, written = 0.0, 0
    for topic in range(count):
        mass += _count(state, topic, 0, 0)
    for word in range(len(word_starts) - 1):
        listed = 0
        for cell in range(max(0, starts[word]), starts[word + 1]):
            mass += _count(state, cells[cell, 0], cells[cell, 1], 0)
            touched[np.uint64(listed)], listed = cells[cell, 0], listed + 1
        for at in range(max(0, word_starts[word]), word_starts[word + 1]):
            _prefetch(at, tokens, lane, size, all_dense)
            document, place, random = documents[owners[at]], places[at], random_word(seed, at)
            way, own = (
                (DENSE, owners[at] * size) if all_dense else (document[WAY], document[COUNTS])
            )
            new = old = np.int64(topics[place])
            if way == DENSE:
                new = _dense(state, document_counts, own, old, size, room, random)
                if new == old:
                    continue
            mass += _count(state, old, -1, -1)
            if way == SPARSE:
                topics[place] = count
                new = _sparse(state, document, topics, alpha * mass, weights, random)
            else:
                document_counts[np.uint64(own + old)] -= np.float32(1)
                if way == METROPOLIS:
                    new = _metropolis(
                        state, document, (np.int64(place), old), lane[1:], alpha, random
                    )
            topics[place] = new = new if new < count else old
            if way != SPARSE:
                document_counts[np.uint64(own + new)] += np.float32(1)
            mass += _count(state, new, 1, 1)
            touched[np.uint64(listed)] = new
            listed += (counts[np.uint64(new)] == 1) & (new != old)
        for cell in range(max(0, starts[word]), starts[word + 1]):
            counts[np.uint32(cells[cell, 0])] -= cells[cell, 1]
        for changed in touched[:listed]:
            change = counts[np.uint32(changed)]
            changes[np.uint64(written), 0], changes[np.uint64(written), 1] = changed, change
            written += change != 0
            mass += _count(state, changed, -change, 0)
        change_starts[word + 1] = written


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
    tokens, lane = (word_starts, owners, places), (documents, topics, document_counts)
    state = (counts, sizes, chances, exact_chunks, chunks, np.float32(eta), np.float32(eta * words))
    size = len(sizes) + -len(sizes) % WIDTH
    room = (np.float32(alpha), weights, touched, change_starts, changes)
    # Constants give the commonest cases loops of their own.
    if not len(chunks) and size == 2 * WIDTH:
        _sample(tokens, (starts, cells), lane, (*state, True), 2 * WIDTH, room, seed)
    elif not len(chunks) and size == 4 * WIDTH:
        _sample(tokens, (starts, cells), lane, (*state, True), 4 * WIDTH, room, seed)
    elif not len(chunks):
        _sample(tokens, (starts, cells), lane, (*state, True), size, room, seed)
    else:
        _sample(tokens, (starts, cells), lane, (*state, False), size, room, seed)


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
