"""The options of LDA."""

import numbers
import os
from typing import Any

from aangel.base.errors import InputError
from aangel.base.options import Option, choice, declare, integer, real, text
from aangel.program import JobOptions

MAX_TOPICS = 65_000


def _frequency(meaning: str, default: float) -> Any:
    def accept(value: Any) -> Any:
        if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1:
            return int(value)
        if (
            isinstance(value, numbers.Real)
            and not isinstance(value, bool)
            and 0 <= float(value) <= 1
        ):
            return float(value)
        raise ValueError

    def from_text(written: str) -> Any:
        return int(written) if written.isdigit() else float(written)

    return declare(Option(meaning, "a count, or a share such as 0.5", accept, from_text, default))


def _stop_words(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if not all(isinstance(word, str) for word in value):
        raise ValueError
    return sorted(value)


class LdaOptions(JobOptions):
    """Topics by latent Dirichlet allocation"""

    text: str | None = text(
        "Column of documents", "a column name", unset="`text`, or the only column"
    )
    vocabulary: str | None = declare(
        Option(
            "The words that ids stand for, one on each line",
            "a file",
            os.fsdecode,
            str,
            unset="for docword.NAME, any vocab.NAME beside it",
        )
    )
    n_topics: int = integer("Topics", least=1, most=MAX_TOPICS, default=20)
    epochs: int = integer("Sweeps over the tokens", least=1, default=200)
    alpha: float = real("Prior count of each topic in a document", positive=True, default=0.1)
    eta: float = real("Prior count of each word in a topic", positive=True, default=0.01)
    group_size: int | None = integer(
        "Lanes that share out the vocabulary among them", least=1, unset="all, up to 16"
    )
    min_df: Any = _frequency("Least documents that a word must be in", 1)
    max_df: Any = _frequency("Most documents that a word may be in", 1.0)
    stop_words: Any = declare(
        Option(
            "Words to leave out",
            "english, none, a file of words or a list of them",
            _stop_words,
            str,
            unset="english for text, none for counts",
        )
    )
    sampler: str = choice(
        "How a token's topic is drawn; auto goes by each document's length",
        *("auto", "sparse", "dense", "metropolis"),
    )

    def __post_init__(self) -> None:
        if not all(1e-9 <= prior <= 1e6 for prior in (self.alpha, self.eta)):
            raise InputError(
                f"alpha and eta must be from 1e-9 to 1e6; got {self.alpha} and {self.eta}"
            )
