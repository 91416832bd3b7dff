"""Word-topic counts live on the servers, and lanes take the vocabulary's slices in rotation."""

import math
from collections import Counter
from typing import Any

import numpy as np

from aangel.algos.algorithm import INITIAL_MODEL, description_of
from aangel.algos.lda import sampler
from aangel.algos.lda.corpus import Corpus, Slice
from aangel.algos.lda.options import LdaOptions
from aangel.algos.lda.sampler import CHUNK, COUNTS, LENGTH, START, WAY
from aangel.algos.lda.vocabulary import Filter, Vocabulary
from aangel.base.arrays import I64, Array, Scratch
from aangel.base.errors import InputError
from aangel.base.simd import aligned_zeros, padded
from aangel.program import Counts, Part, Rotation, Worker

WORD_TOPICS = "word topics"
_LARGEST_GROUP, _TOKENS_PER_SLICE, _SWEEPS_PER_MEASURE = 16, 1 << 21, 10
_TOKENS_WORTH_TWO_CLOCKS = 1 << 18


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    job = Sampling(worker, LdaOptions(**arguments["options"]))
    await job.start(arguments)
    worker.keep("progress", job, "topics", "records")
    async for sweep in worker.steps(job.options.epochs):
        await job.sweep(sweep)
        worker.progress("training", sweep + 1, job.options.epochs)
    description = description_of(worker, arguments, job.data, job.records)
    return {"vocabulary": job.spellings, "description": None if worker.rank else description}


def counts_of_counts(part: Part) -> list[Array]:
    return list(np.unique(part.values[:, 1], return_counts=True))


def all_rows(part: Part) -> list[Any]:
    return [part.keys.astype(np.uint64), part.starts, part.values]


class Sampling:
    def __init__(self, worker: Worker, options: LdaOptions) -> None:
        self._worker, self.options, self._scratch = worker, options, Scratch()
        self.records: list[dict[str, float]] = []
        self._document_counts: Array | None = None
        """Made from the topics when first needed, which is after any checkpoint is back."""

    async def start(self, arguments: dict[str, Any]) -> None:
        worker, options, corpus = self._worker, self.options, Corpus(self._worker)
        data = await worker.open("train")
        for rows, _ in await data.load_rows():
            await corpus.add(rows)
        if (largest := corpus.known.keys.max(initial=0)) >= (arguments["named"] or math.inf):
            raise InputError(
                f"the vocabulary ends at id {arguments['named'] - 1:,}, before {largest:,}"
            )
        earlier = (
            [each async for each in worker.slices(INITIAL_MODEL)] if arguments["initial"] else []
        )
        earlier_keys = np.concatenate([np.empty(0, np.uint64), *(keys for keys, _ in earlier)])
        rule, keys = Filter.of(options, data.rows, arguments["stopped"]), corpus.known.keys
        vocabulary = await Vocabulary.agreed(
            worker, keys, corpus.frequencies, np.unique(earlier_keys), rule
        )
        self._words = vocabulary.words
        self._tokens = vocabulary.tokens
        self.spellings = data.vocabulary
        rotation = await self._open_tables()
        self._order, self._pulls_early = rotation.slices_of(worker.rank), rotation.early
        self._documents = await worker.compute(
            corpus.lay_out_documents, vocabulary.kept, options.n_topics, options.sampler
        )
        slices = await worker.compute(vocabulary.slices, keys, rotation.slices)
        self._slices = await corpus.sliced(self._documents, slices, rotation.slices)
        for own_keys, cells in earlier:
            await self._push(own_keys, Counts(np.arange(len(cells) + 1), cells))
        await self._table.clock()
        await self._sizes.clock()
        self._earlier_likelihood = await self._words_likelihood()
        await self._assign_at_random()
        summary = (
            f"read {data.rows:,} documents with {self._tokens:,} tokens of {self._words:,} words"
        )
        self.data = {
            "rows": data.rows,
            "features": self._words,
            "tokens": self._tokens,
            "summary": [summary],
        }
        if worker.rank == 0:
            worker.report("data", **self.data)

    async def sweep(self, number: int) -> None:
        worker, slices, order = self._worker, self._slices, self._order
        seeds = worker.random(1, number).integers(2**63, size=len(order)).tolist()
        coming = None
        for turn, seed in enumerate(seeds):
            own, sizes = slices[order[turn]], self._sizes.stream()
            pulled, coming = coming or self._table.pull(own.words), None
            if turn + 1 < len(order):
                slices.read_ahead(order[turn + 1])
                if self._pulls_early:
                    coming = self._table.pull(slices[order[turn + 1]].words)
            (before,) = await sizes
            arguments = (own, await pulled, after := before.copy(), seed)
            change = await worker.compute(self._sample, *arguments, work=30 * len(own.owners))
            await self._table.push(own.words, change, clock=True, copy=False)
            await self._sizes.push(after - before, clock=True, copy=False)
        if (number + 1) % _SWEEPS_PER_MEASURE == 0 or number + 1 == self.options.epochs:
            await self._measure(number + 1)

    async def _open_tables(self) -> Rotation:
        worker, topics = self._worker, self.options.n_topics
        group_size = min(worker.lanes, self.options.group_size or _LARGEST_GROUP)
        # Counts must add up, and a group's members must stay within a bound of each other.
        allowed = worker.sync == "bsp" or (worker.sync == "asp" and group_size == 1)
        sync = worker.sync if allowed else "ssp"
        self._table = await worker.count_table(WORD_TOPICS, topics, "words", sync=sync)
        self._sizes = await worker.dense_table("topic sizes", (1, topics), np.int64, sync=sync)
        least = -(-self._tokens // (worker.lanes * _TOKENS_PER_SLICE))
        lag = worker.staleness * (sync == "ssp")
        # Early pulls take more clocks, which cost more than they hide if each has little work.
        early = self._tokens > worker.lanes * group_size * _TOKENS_WORTH_TWO_CLOCKS
        return Rotation(worker.lanes, group_size, lag, least, early)

    async def _push(self, words: Any, counts: Counts) -> None:
        sizes = counts.column_sums(self.options.n_topics)
        await self._table.push(words, counts, copy=False)
        await self._sizes.push(sizes)

    async def _assign_at_random(self) -> None:
        count, random = self.options.n_topics, self._worker.random(0)
        self.topics = aligned_zeros(self._documents[-1, START], dtype=np.uint16)
        self.topics[:] = count

        def drawn(own: Slice) -> Counts:
            cells = np.ones((len(own.places), 2), np.int32)
            self.topics[own.places] = cells[:, 0] = random.integers(
                count, size=len(cells), dtype=np.uint16
            )
            return Counts(np.array(own.word_starts), cells)

        for own in self._slices:
            await self._push(own.words, await self._worker.compute(drawn, own))
            await self._table.clock()
        await self._sizes.clock()

    def _sample(self, own: Slice, counts: Counts, sizes: I64, seed: int) -> Counts:
        options, documents, scratch = self.options, self._documents, self._scratch
        if self._document_counts is None:
            self._document_counts = aligned_zeros(documents[-1, COUNTS] + padded(len(sizes)))
            sampler.count_topics(documents, self.topics, self._document_counts)
            self._weights = aligned_zeros(padded(max(len(sizes), documents[:, LENGTH].max())))
            self._has_chunks = bool((documents[:-1, WAY] != sampler.DENSE).any())
        chunks = len(sizes) // CHUNK + 1
        state = (np.zeros(len(sizes), np.int32), aligned_zeros(chunks * CHUNK), np.zeros(chunks))
        room = (aligned_zeros(padded(chunks) * self._has_chunks), self._weights)
        touched = scratch("touched", len(counts.cells) + len(own.owners) + 1, np.int32)
        starts = np.zeros_like(counts.starts)
        cells = scratch("changes", 4 * len(own.owners) + 2, np.int32).reshape(-1, 2)
        arguments: Any = (
            *(*own[1:], *counts, documents, self.topics, self._document_counts, sizes),
            *(options.alpha, options.eta, self._words, seed, *state, *room, touched, starts, cells),
        )
        sampler.sample(*arguments)
        return Counts(starts, cells[: starts[-1]].copy())

    async def _measure(self, sweeps: int) -> None:
        own = await self._worker.compute(self._documents_likelihood, work=4 * len(self.topics))
        total = (
            await self._worker.reduce(own)
            + await self._words_likelihood()
            - self._earlier_likelihood
        )
        self.records.append({"epoch": sweeps, "log_likelihood": total / self._tokens})
        if self._worker.rank == 0:
            self._worker.report("round", record=self.records[-1])

    def _documents_likelihood(self) -> float:
        count = self.options.n_topics
        alpha = self.options.alpha
        lengths = self._documents[:, LENGTH]
        before = np.arange(lengths.max())
        denominators = np.append(0, np.log(before + count * alpha).cumsum())[lengths].sum()
        room = np.zeros(count, np.int32)
        logs = np.log(before + alpha)
        numerators = sampler.documents_likelihood(self._documents, self.topics, logs, room)
        return numerators - float(denominators)

    async def _words_likelihood(self) -> float:
        """Of the words, given all tokens' topics. A collective."""
        eta, cells = self.options.eta, Counter[int]()
        for counts, times in await self._table.run(counts_of_counts):
            cells.update(dict(zip(counts.tolist(), times.tolist(), strict=True)))
        sizes, prior = (await self._sizes.pull())[0].tolist(), eta * self._words
        # Under SSP, a lane that went on would change what others read.
        await self._worker.barrier()
        terms = [
            times * (math.lgamma(count + eta) - math.lgamma(eta)) for count, times in cells.items()
        ]
        return math.fsum(
            [*terms, *(math.lgamma(prior) - math.lgamma(size + prior) for size in sizes)]
        )
