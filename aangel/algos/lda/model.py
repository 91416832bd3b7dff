"""Fitted topics: each word's counts."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aangel.algos.algorithm import Model, merged_vocabulary, require_sound, wanted_of
from aangel.algos.lda.corpus import whole_counts
from aangel.algos.lda.inference import infer
from aangel.algos.lda.program import WORD_TOPICS, all_rows
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.keymap import KeyMap
from aangel.data import vocabulary
from aangel.data.batches import Scored
from aangel.data.block import without_repeats
from aangel.data.documents import Shape, map_documents
from aangel.data.rows import NO_IDS, Rows
from aangel.data.words import word_keys
from aangel.program import Counts, Outcome


class LdaModel(Model):
    """`documents` is a list of strings, a matrix of counts, a table with a text column, or
    files."""

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self._keys, self._topics = arrays["keys"], int(self.options["n_topics"])
        self._counts = starts, cells = Counts(arrays["starts"], arrays["cells"])
        fits = len(starts) == len(self._keys) + 1 and cells.shape == (starts[-1], 2)
        require_sound(
            fits and len(cells) and min(self.options["alpha"], self.options["eta"]) > 0, starts
        )
        require_sound(0 <= cells.min() <= cells[:, 0].max() < self._topics)
        self.columns: list[str] | None = description["columns"]
        """Those of the frame of counts that it was trained on, if it was."""
        self.log_likelihood_: float = self.history_[-1]["log_likelihood"]
        """The collapsed joint of the training words and their topics, per token."""

    @functools.cached_property
    def vocabulary_(self) -> dict[Any, int]:
        """The column of `components_` for each word, or for each id if the words are not known."""
        return dict(zip(self._words.tolist(), self._columns.tolist(), strict=True))

    @property
    def components_(self) -> Array:
        """Each topic's count of each word, plus `eta`."""
        found = np.full((self._topics, self.width or len(self._keys)), self.options["eta"])
        topics, counts = self._counts.cells.T
        found[topics, self._columns[self._owners()]] += counts
        return found

    def top_words(self, n: int = 10) -> list[list[Any]]:
        """Each topic's commonest. A small topic may have fewer."""
        topics, words, _ = self.cells()
        firsts = topics.searchsorted(np.arange(1, self._topics))
        return [own[: max(0, n)].tolist() for own in np.split(words, firsts)]

    def cells(self) -> list[Array]:
        """The topic, word and count of each that is not 0, by topic and from the commonest."""
        topics, counts = self._counts.cells.T
        order = np.lexsort((-counts, topics))
        return [topics[order], self._words[self._owners()[order]], counts[order]]

    def transform(self, documents: Any, **reading: Any) -> Array:
        """Each one's shares of the topics, which add up to 1. Unknown words are left out."""
        return np.concatenate([part.result for part in self._map(self._shares, documents, reading)])

    def predict(self, features: Any, **reading: Any) -> Array:
        """Each document's largest topic."""
        return np.asarray(self.transform(features, **reading).argmax(axis=1))

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]:
        """The perplexity of every second token of a document, given the others."""
        rows, tokens, likelihood = np.sum(
            [part.result for part in self._map(self._completion, features, reading)], axis=0
        )
        if not tokens:
            raise InputError("perplexity needs a document with two tokens that the model knows")
        return {"rows": int(rows), "perplexity": math.exp(-likelihood / tokens)}

    def prediction_columns(self) -> list[str]:
        return [f"topic_{topic}" for topic in range(self._topics)]

    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        for shares, _, ids in self._map(self._shares, features, reading):
            yield ids, list(shares.T)

    def recall(self) -> tuple[Any, list[Array]]:
        return {"text": self._description["text"]}, [self._keys[self._owners()], self._counts.cells]

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("n_topics", self._topics) != self._topics:
            raise InputError(f"the initial model has {self._topics} topics, which cannot change")
        return super().inherited_options(given) | {"group_size": None, "vocabulary": None}

    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        yield from ("", "topic   share  commonest words")
        for topic, words in enumerate(self.top_words(top)):
            share = self._sizes[topic] / self._sizes.sum()
            yield f"{topic:>5}  {share:>6.1%}  {' '.join(map(str, words))}"

    def _owners(self) -> Array:
        return np.arange(len(self._keys)).repeat(np.diff(self._counts.starts))

    @functools.cached_property
    def _columns(self) -> Array:
        return self._keys.astype(np.intp) if self.width else np.arange(len(self._keys))

    @functools.cached_property
    def _words(self) -> Array:
        if "words_text" not in self._arrays:
            return self._keys
        return np.array(vocabulary.unpacked_texts(self._arrays, "words"), object)

    @functools.cached_property
    def _sizes(self) -> Array:
        return self._counts.column_sums(self._topics)

    @functools.cached_property
    def _scales(self) -> Array:
        return np.asarray(1 / (self._sizes + self.options["eta"] * len(self._keys)))

    @functools.cached_property
    def _by_id(self) -> tuple[KeyMap, Array]:
        if self._description["text"]:
            raise InputError("the model was trained on text, so it cannot take counts of ids")
        return _numbered(self._keys)

    @functools.cached_property
    def _by_spelling(self) -> tuple[KeyMap, Array]:
        if self._words is self._keys:
            raise InputError(
                "the model knows ids but no words; to take text, train it with --vocabulary"
            )
        return _numbered(
            self._keys if self._description["text"] else word_keys(self._words.tolist())
        )

    def _map[R](
        self, function: Callable[[Rows], R], documents: Any, reading: dict[str, Any]
    ) -> Iterable[Scored[R]]:
        def known_only(rows: Rows, is_text: bool) -> R:
            known, words = self._by_spelling if is_text else self._by_id
            rows = whole_counts(without_repeats(rows.without_zeros()))
            numbers = known.find(rows.ids)
            return function(
                rows._replace(
                    ids=words.take(numbers, mode="clip"),
                    values=rows.values * (numbers < len(known)),
                )
            )

        text = reading.pop("text", None)
        shape = Shape(self.form or "frame", self.width, self.columns, self._description["ids"])
        options = wanted_of(reading).options
        return map_documents(known_only, documents, options, text or self.options["text"], shape)

    def _infer(self, rows: Rows, counts: Array, held_out: Array) -> tuple[Array, float]:
        shares = np.empty((rows.height, self._topics))
        priors = (self.options["alpha"], self.options["eta"])
        rest: Any = (*self._counts, self._scales, *priors, np.empty((2, self._topics)), shares)
        return shares, infer(rows.starts, rows.ids, counts, held_out, *rest)

    def _shares(self, rows: Rows) -> Array:
        return self._infer(rows, rows.values, NO_IDS)[0]

    def _completion(self, rows: Rows) -> list[float]:
        """Tokens alternate in the order of the model's words, whatever the input's form."""
        order = np.lexsort((rows.ids, np.arange(rows.height).repeat(np.diff(rows.starts))))
        rows = rows._replace(ids=rows.ids[order], values=rows.values[order])
        ends = np.append(0, rows.values.cumsum(dtype=np.int64))
        before = ends[:-1] - ends[rows.starts[:-1]].repeat(np.diff(rows.starts))
        held_out = ((rows.values + before % 2) // 2).astype(np.uint32)
        return [rows.height, held_out.sum(), self._infer(rows, rows.values - held_out, held_out)[1]]


def _numbered(keys: Array) -> tuple[KeyMap, Array]:
    """The keys, and the first word that has each."""
    known = KeyMap(len(keys))
    return known, vocabulary.first_uses(known, keys).astype(np.uint32)


async def collect(
    outcome: Outcome, initial: Model | None, names: list[str] | None = None
) -> LdaModel:
    """`names` has the word of each id, if a vocabulary was given."""
    parts = await outcome.ask(all_rows, [WORD_TOPICS])

    def assemble() -> LdaModel:
        description = outcome.results[0]["description"]
        keys = np.concatenate([part[0] for part in parts])
        counts = Counts.joined([Counts(*part[1:]) for part in parts])
        words: dict[int, str] = {}
        if isinstance(initial, LdaModel) and "words_text" in initial.arrays:
            words.update(zip(initial._keys.tolist(), initial._words.tolist(), strict=True))
        if description["text"]:
            spelled = merged_vocabulary(outcome, None, keys)
            words |= zip(
                spelled["category_keys"].tolist(), vocabulary.spellings(spelled), strict=True
            )
        elif names:
            words |= enumerate(names)
        texts = np.array(
            [words.get(key, str(key)) for key in keys.tolist()] if words else [], object
        )
        order = (texts if description["text"] else keys).argsort()
        arrays = {"keys": keys[order], **counts.take(order)._asdict()}
        if words:
            arrays |= vocabulary.packed_texts(texts[order], "words")
        return LdaModel(description, arrays)

    return await outcome.compute(assemble)
