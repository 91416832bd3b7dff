import gzip
import io
import itertools
import os
import subprocess
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import gammaln

import aangel
from aangel import InputError
from aangel.algos.lda import program
from aangel.algos.lda.options import LdaOptions
from aangel.api import Training
from aangel.base.names import import_name
from aangel.launch.cluster import EmbeddedCluster
from aangel.launch.submission import Submission
from tests.behaviour import Behaviour, Planted
from tests.simulated_crashes import under_crashes
from tests.simulator import Conditions, simulate
from tests.support import AANGEL, libsvm_text, succeed

SAMPLERS = ["sparse", "dense", "metropolis"]


def corpus(random, documents=400):
    """Counts, and each document's main topic of four. A topic has fifteen words of its own."""
    main = random.integers(4, size=documents)
    chances = np.eye(4)[main].repeat(15, axis=1) / 15
    return sp.csr_matrix(
        [random.multinomial(random.integers(5, 60), each) for each in chances]
    ), main


class TestAuto(Behaviour):
    algorithm, estimator, slack = "lda", aangel.LDA, 0.1
    options = (("n_topics", 8), ("epochs", 25), ("alpha", 0.01), ("eta", 0.5))

    def plant(self, random):
        x, y = corpus(random)
        return Planted(x[:300], y[:300], x[300:], y[300:], 15)

    def cost(self, model, data):
        return model.evaluate(data.test_x)["perplexity"]

    def outputs(self, model, x):
        return model.transform(x)

    def printed_predictions(self, rows):
        return [np.argmax([float(cell) for cell in row.values()]) for row in rows]

    def test_several_workers_are_as_good_as_one(self, data, processes):
        for where in (
            {"cluster": processes},
            {"threads": 6, "group_size": 3},
            {"threads": 4, "group_size": 1},
        ):
            assert self.cost(self.make(**where).fit(data.x), data) < 1.1 * data.best_cost

    def test_more_workers_than_rows(self, data, processes):
        model = self.make(cluster=processes).fit(data.x[:2])
        assert (model.components_ - 0.5).sum(axis=0) == pytest.approx(
            data.x[:2].toarray().sum(axis=0)
        )


class TestSparseOnDisk(TestAuto):
    options = (*TestAuto.options, ("sampler", "sparse"), ("storage", "disk"))


def joint(documents, words, topics, count, alpha, eta):
    """The logarithm of the chance of the words and their topics."""
    total = 0
    for rows, columns, width, prior in (
        (documents, topics, count, alpha),
        (topics, words, words.max() + 1, eta),
    ):
        table = np.zeros((max(count, rows.max() + 1), width))
        np.add.at(table, (rows, columns), 1)
        total += (gammaln(table + prior) - gammaln(prior)).sum()
        total += (gammaln(width * prior) - gammaln(table.sum(axis=1) + width * prior)).sum()
    return total


def tokens_of(job):
    """The word and topic of each of a lane's tokens, and its place."""
    parts = [
        (own.words.keys.repeat(np.diff(own.word_starts)), job.topics[own.places], own.places)
        for own in job._slices
    ]
    return [np.concatenate(each).astype(int) for each in zip(*parts, strict=True)]


async def sampled_topics(worker, arguments):
    job = program.Sampling(worker, LdaOptions(**arguments["options"]))
    await job.start(arguments)
    places, seen = np.sort(tokens_of(job)[2]), []
    for sweep in range(job.options.epochs):
        await job.sweep(sweep)
        seen.append(job.topics[places])
    return np.array(seen), job.records[-1]["log_likelihood"]


async def checked_counts(worker, arguments):
    job = program.Sampling(worker, LdaOptions(**arguments["options"]))
    await job.start(arguments)
    worker.keep("progress", job, "topics", "records")
    async for sweep in worker.steps(job.options.epochs):
        await job.sweep(sweep)
        words, topics, _ = tokens_of(job)
        expected = np.zeros((60, job.options.n_topics), int)
        np.add.at(expected, (words, topics), 1)
        expected = await worker.reduce(expected)
        starts, cells = await job._table.pull(np.arange(60))
        assert (sp.csr_matrix((cells[:, 1], cells[:, 0], starts), expected.shape) == expected).all()
        assert (await job._sizes.pull() == expected.sum(axis=0)).all()
        assert cells[:, 1].all()
        await worker.barrier()
    return expected


def instead(function, training):
    job = training.submission.job._replace(program=import_name(function))
    return lambda session: session.run(Submission(job, training.inputs, *training.submission[2:4]))


def pattern(topics):
    """Which tokens share a topic."""
    return tuple(list(topics).index(each) for each in topics)


@pytest.mark.parametrize("count", [3, 20, 200])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_draws_from_the_exact_posterior(sampler, count):
    documents, words, alpha = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 1.5 / count
    options = {"n_topics": count, "alpha": alpha, "eta": 0.4, "sampler": sampler, "threads": 1}
    training = Training("lda", [[2, 1], [0, 1]], epochs=6000, **options)
    ((seen, likelihood),) = training.cluster.wait(instead(sampled_topics, training))
    assert likelihood == pytest.approx(joint(documents, words, seen[-1], count, alpha, 0.4) / 4)
    patterns = sorted({pattern(each) for each in itertools.product(range(min(4, count)), repeat=4)})
    exact = []
    for each in patterns:
        topics = np.unique(each, return_inverse=True)[1]
        namings = np.prod(count - np.arange(topics.max() + 1.0))
        exact.append(namings * np.exp(joint(documents, words, topics, count, alpha, 0.4)))
    found = Counter(map(pattern, seen))
    assert [found[each] / len(seen) for each in patterns] == pytest.approx(
        np.divide(exact, sum(exact)), abs=0.025
    )
    assert seen.mean() == pytest.approx((count - 1) / 2, rel=0.06)


@pytest.mark.parametrize(
    ("sync", "group_size", "early"),
    [
        *(("bsp", 3, early) for early in (False, True)),
        *(("ssp", 2, early) for early in (False, True)),
        ("bsp", 1, False),
        ("asp", 1, False),
    ],
)
def test_counts_equal_assignments_after_any_sweep_and_any_recovery(
    sync, group_size, early, monkeypatch
):
    monkeypatch.setattr("aangel.algos.lda.program._TOKENS_WORTH_TWO_CLOCKS", 0 if early else 1e9)
    x = corpus(np.random.default_rng(1), 60)[0]

    def prepare(**options):
        options |= {"n_topics": 100, "epochs": 16, "sync": sync, "group_size": group_size}
        return instead(
            checked_counts, Training("lda", x, cluster=EmbeddedCluster(3, threads=1), **options)
        )

    unbroken, survivors, events = under_crashes(prepare, range(4))
    for results in (unbroken, *survivors):
        assert (results[0].sum(axis=1) == x.toarray().sum(axis=0)).all()
    assert any(event["kind"] == "restart" and event["step"] for event in events)


TEXTS = [
    "The Café sells coffee; coffee—and TEA!",
    "",
    "tea_time: a cafe\u0301's tea",
    "x 42 trains, trains & rails",
] * 3
WORDS = ["42", "café", "coffee", "rails", "sells", "tea", "tea_time", "trains"]
COUNTS = np.array(
    [[0, 1, 2, 0, 1, 1, 0, 0], [0] * 8, [0, 1, 0, 0, 0, 1, 1, 0], [1, 0, 0, 1, 0, 0, 0, 2]] * 3
)


def written_forms(folder):
    entries = [(row + 1, word + 1, COUNTS[row, word]) for row, word in np.argwhere(COUNTS)]
    texts = {
        "plain.txt": "\n".join(TEXTS) + "\n",
        "windows.txt": "\ufeff" + "\r\n".join(TEXTS),
        "old_mac.txt": "\r".join(TEXTS),
        "table.csv": pd.DataFrame({"n": 1, "Text": TEXTS}).to_csv(index=False),
        "docword.cafe.txt": f"12\n8\n{len(entries)}\n"
        + "".join("{} {} {}\n".format(*each) for each in entries),
        "lda-c": libsvm_text(COUNTS, (COUNTS > 0).sum(axis=1)),
        "angel": "".join(
            f"{row}\t{' '.join(map(str, np.arange(8).repeat(each)))}\n"
            for row, each in enumerate(COUNTS)
        ),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    (folder / "packed.gz").write_bytes(gzip.compress(texts["plain.txt"].encode()))
    (folder / "vocab.cafe.txt").write_text("\n".join(WORDS) + "\n")
    return [folder / name for name in (*texts, "packed.gz")]


@pytest.mark.parametrize("threads", [1, 3])
def test_every_form_gives_the_same_words_and_counts(tmp_path, threads):
    in_memory = [
        TEXTS,
        np.array(TEXTS),
        pd.Series(TEXTS),
        pd.DataFrame({"body": TEXTS}),
        COUNTS,
        sp.coo_array(COUNTS),
    ]
    for form in [*in_memory, *written_forms(tmp_path)]:
        model = aangel.LDA(
            n_topics=2, epochs=3, threads=threads, vocabulary=tmp_path / "vocab.cafe.txt"
        ).fit(form)
        assert list(model.vocabulary_) == WORDS
        assert (model.components_ - 0.01).sum(axis=0) == pytest.approx(COUNTS.sum(axis=0))
        shares = model.transform(form)
        assert shares == pytest.approx(model.transform(TEXTS))
        assert shares.sum(axis=1) == pytest.approx(1)
        assert shares[1].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_df": 4}, ["café", "tea"]),
        (
            {"max_df": 0.3, "stop_words": ["Trains", "the", "and", "42"]},
            ["coffee", "rails", "sells", "tea_time"],
        ),
        ({"stop_words": "none"}, sorted([*WORDS, "and", "the"])),
    ],
)
def test_words_can_be_left_out(options, words):
    assert list(aangel.LDA(epochs=1, threads=2, **options).fit(TEXTS).vocabulary_) == words


def test_inference_and_perplexity_follow_their_definitions():
    x = corpus(np.random.default_rng(2))[0]
    model = aangel.LDA(n_topics=5, epochs=20).fit(x)
    topics = model.components_ / model.components_.sum(axis=1, keepdims=True)
    document = (x[0] + x[1] + x[2]).toarray()[0]
    tokens = np.arange(60).repeat(document)
    (shares,) = model.transform([np.bincount(tokens[::2], minlength=60)])
    expected = (shares[:, None] * topics / (shares @ topics))[:, tokens[::2]].sum(axis=1) + 0.1
    assert shares == pytest.approx(expected / expected.sum(), abs=2e-3)
    assert model.perplexity([document]) == pytest.approx(
        np.exp(-np.log(shares @ topics)[tokens[1::2]].mean())
    )
    assert model.top_words(3)[0] == np.argsort(-topics[0], kind="stable")[:3].tolist()


def test_a_warm_start_adds_documents_and_words():
    first = aangel.LDA(n_topics=3, epochs=5).fit(TEXTS)
    second = aangel.LDA().fit(["tea and biscuits"], init_model=first)
    totals = dict(
        zip(second.vocabulary_, (second.components_ - 0.01).sum(axis=0).round(), strict=True)
    )
    assert totals == dict(zip(WORDS, COUNTS.sum(axis=0), strict=True)) | {"tea": 7, "biscuits": 1}


def test_the_command_line_on_a_text_column(tmp_path):
    pd.DataFrame({"key": range(12), "body": TEXTS}).to_csv(
        data := tmp_path / "data.csv", index=False
    )
    succeed("train", "lda", data, "--text", "body", "--n-topics", 2, "--model", tmp_path / "m")
    assert "coffee" in succeed("inspect", tmp_path / "m")
    table = pd.read_csv(io.StringIO(succeed("predict", tmp_path / "m", data, "--id", "key")))
    assert list(table) == ["key", "topic_0", "topic_1"]
    assert table.key.tolist() == list(range(12))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[0.5, 1]], "whole counts"),
        (["the", "a"], "no word is left"),
        ([__file__], "these name files"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "Give --text"),
        (b"2\n3\n2\n2 1 1\n1 2 1\n", "line 5: expected a document"),
        (b"2\n3\n5\n1 1 1\n2 2 1\n", "has 2 entries, but its header says 5"),
        (b"1 4:1\n1 5:1\n1 4;2\n", "line 3"),
        (b"one\ncaf\xe9\n", "line 2: not UTF-8"),
        (b"1 2 3\n4 5 6\n", "--format dummy"),
    ],
)
def test_bad_input(data, message, tmp_path):
    if isinstance(data, bytes):
        (tmp_path / "data").write_bytes(data)
        data = tmp_path / "data"
    with pytest.raises(InputError, match=message):
        Training("lda", data).wait()


@pytest.mark.parametrize("seeds", [1, pytest.param(3, marks=pytest.mark.soak)])
def test_kos(shared, seeds):
    def likelihood(**options):
        models = (aangel.LDA(n_topics=50, random_state=seed, **options) for seed in range(seeds))
        return np.mean(
            [each.fit(shared / "kos/docword.kos.txt").log_likelihood_ for each in models]
        )

    assert -8.16 <= likelihood(threads=4) <= -8.11
    assert likelihood(threads=4, group_size=1) >= -8.23
    assert seeds == 1 or -8.16 <= likelihood(threads=1) <= -8.11


@pytest.mark.parametrize("sync", ["ssp", "asp"])
def test_the_likelihood_is_of_one_moment(sync):
    x = corpus(np.random.default_rng(1), 60)[0]
    options = {"n_topics": 1, "epochs": 2, "group_size": 1}
    expected = aangel.LDA(**options).fit(x).log_likelihood_
    for seed in range(12):
        training = Training("lda", x, cluster=EmbeddedCluster(4, threads=1), sync=sync, **options)
        model = simulate(training.run, 4, 2, Conditions(jitter_s=0.01, seed=seed))[0]
        assert model.log_likelihood_ == pytest.approx(expected)


def test_a_frame_of_counts_names_its_words():
    frame = pd.DataFrame([[9, 5, 0, 0], [0, 0, 8, 4]] * 9, columns=["tea", "cup", "rail", "train"])
    model = aangel.LDA(n_topics=2).fit(frame)
    assert sorted(model.top_words(2)) == [["rail", "train"], ["tea", "cup"]]
    assert (model.transform(frame.iloc[:, ::-1]) == model.transform(frame)).all()
    with pytest.raises(InputError, match="no column for the words tea"):
        model.transform(frame.iloc[:, 1:])


def test_lists_of_words_are_documents():
    texts = ["tea cup", "rail train rail", ""]
    one, other = (aangel.LDA(n_topics=2).fit(x) for x in (texts, [*map(str.split, texts)]))
    assert (one.components_ == other.components_).all()


def test_ids_of_training_come_with_predictions(tmp_path):
    (path := tmp_path / "notes.csv").write_text("key,text\n007,tea cup\n8,rail train\n")
    succeed("train", "lda", path, "--id", "key", "--n-topics", 2, "--model", tmp_path / "m")
    lines = succeed("predict", tmp_path / "m", path).splitlines()
    assert [line.partition(",")[0] for line in lines] == ["key", "007", "8"]


def test_a_folder_of_docword_has_its_vocabulary(tmp_path):
    (tmp_path / "docword.x.txt").write_text("2\n2\n2\n1 1 3\n2 2 1\n")
    (tmp_path / "vocab.x.txt").write_text("tea\ncup\n")
    assert aangel.LDA(n_topics=1).fit(tmp_path).top_words() == [["tea", "cup"]]
    (tmp_path / "docword.x.txt").write_text(f"{10**13}\n2\n2\n1 1 3\n2 2 1\n")
    with pytest.raises(InputError, match="documents but 2 entries"):
        aangel.LDA().fit(tmp_path)


def test_words_print_in_any_locale(tmp_path):
    aangel.LDA(n_topics=1).fit(["café"]).save(tmp_path / "model")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output([*AANGEL, "inspect", tmp_path / "model"], env=environment)
    assert printed.endswith(b"caf\\xe9\n")
