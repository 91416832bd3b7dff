"""Which words count, and the slice of each, on which all lanes agree."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.lda.options import LdaOptions
from aangel.base.arrays import U64, Array
from aangel.base.errors import InputError
from aangel.base.hashing import mixed
from aangel.base.keymap import KeyMap
from aangel.program import Part, Worker

_DOCUMENTS, _TOKENS, _EARLIER = range(3)
_DEALT_WORDS = 2048
"""The commonest words are dealt to the lightest slice. The rest go by a hash."""


class Filter(NamedTuple):
    least: int
    most: int
    stopped: U64

    @classmethod
    def of(cls, options: LdaOptions, documents: int, stopped: U64) -> Filter:
        least, most = (
            each * documents if isinstance(each, float) else each
            for each in (options.min_df, options.max_df)
        )
        return cls(math.ceil(least), math.floor(most), stopped)

    def passes(self, keys: Array, frequencies: Array) -> Array:
        """An initial model's words always do."""
        found = frequencies[:, _DOCUMENTS]
        usual = (found >= max(1, self.least)) & (found <= self.most) & ~np.isin(keys, self.stopped)
        return np.asarray(usual | (frequencies[:, _EARLIER] > 0))


def summarise(part: Part, fields: list[Any]) -> list[Any]:
    """Of the words that pass: how many, their tokens, and the keys and tokens of the commonest."""
    kept = Filter(*fields).passes(part.keys, part.values)
    keys, tokens = part.keys[kept].astype(np.uint64), part.values[kept, _TOKENS]
    heavy = np.flatnonzero(tokens >= np.sort(tokens)[-_DEALT_WORDS:][:1].sum())
    heavy = heavy[np.lexsort((keys[heavy], -tokens[heavy]))[:_DEALT_WORDS]]
    return [len(keys), tokens.sum(), keys[heavy], tokens[heavy]]


class Vocabulary(NamedTuple):
    words: int
    tokens: int
    kept: Array
    """For each of this lane's words."""
    common_keys: U64
    common_tokens: Array

    @classmethod
    async def agreed(
        cls, worker: Worker, keys: Array, own: Array, earlier: Array, rule: Filter
    ) -> Vocabulary:
        """`own` has the documents and tokens of each key, and `earlier` an initial model's keys."""
        table = await worker.table("frequencies", 3, np.int64, "all words", sync="bsp")
        await table.push(earlier, np.tile([0, 0, 1], (len(earlier), 1)))
        await table.push(keys, np.pad(own, ((0, 0), (0, 1))), clock=True)
        kept = await worker.compute(rule.passes, keys, await table.pull(keys))
        words, tokens, common_keys, counts = zip(*await table.run(summarise, rule), strict=True)
        if not sum(tokens):
            raise InputError("no word is left in the documents; see min_df, max_df and stop_words")
        all_keys, all_counts = np.concatenate(common_keys), np.concatenate(counts)
        order = np.lexsort((all_keys, -all_counts))[:_DEALT_WORDS]
        return cls(sum(words), sum(tokens), kept, all_keys[order], all_counts[order])

    def slices(self, keys: Array, count: int) -> Array:
        """That of each key, or `count` if it is left out."""
        loads, dealt, known = [(0, number) for number in range(count)], [], KeyMap()
        for tokens in self.common_tokens.tolist():
            dealt.append(loads[0][1])
            heapq.heapreplace(loads, (loads[0][0] + tokens, loads[0][1]))
        known.add(self.common_keys)
        slices = (mixed(keys.astype(np.uint64)) % np.uint64(count)).astype(np.int64)
        places = known.find(keys)
        slices[places < len(dealt)] = np.take(dealt, places[places < len(dealt)])
        return np.where(self.kept, slices, count)
