import io
import re

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from aangel import InputError
from aangel.data.batches import Feed, Wanted
from aangel.data.block import BlockBuilder
from aangel.data.deal import Deal
from aangel.data.files import find_files
from aangel.data.libsvm import LibsvmReader
from aangel.data.options import ReadingOptions
from aangel.data.rows import Rows
from aangel.data.text import Text


def read(*paths) -> list[tuple[float, list[tuple[int, float]]]]:
    def listed(rows):
        values = rows.values.tolist() or [1.0] * len(rows.ids)
        entries = list(zip(rows.ids.tolist(), values, strict=True))
        spans = zip(rows.labels.tolist(), rows.starts, rows.starts[1:], strict=False)
        return [(label, entries[start:stop]) for label, start, stop in spans]

    batches = Feed(None, None, 0, None).map(
        listed, list(paths), Wanted(ReadingOptions(format="libsvm"))
    )
    return [row for batch in batches for row in batch.result]


def assert_read_as_by_sklearn(path):
    x, y = load_svmlight_file(io.BytesIO(path.read_bytes()), zero_based=True)
    rows = read(path)
    np.testing.assert_allclose([label for label, _ in rows], y, rtol=1e-15)
    assert [len(entries) for _, entries in rows] == np.diff(x.indptr).tolist()
    assert [key for _, entries in rows for key, _ in entries] == x.indices.tolist()
    assert [value for _, each in rows for _, value in each] == x.data.astype(np.float32).tolist()


def random_text(random, ones: float) -> str:
    def pick(*choices):
        return choices[random.integers(len(choices))]

    def number():
        value = float(random.normal() * 10.0 ** random.integers(-20, 20))
        written = [f"{value!r}", f"{value:+.3E}", f"{value:.30f}", f"{value:.0f}"]
        return pick(*written, "+1", "-0", ".5", "5.", "007", "1e0", "1.0", "10", "1e-400")

    lines = []
    for _ in range(random.integers(1, 60)):
        ids = np.unique((10 ** random.uniform(0, 9.3, random.integers(0, 40))).astype(int) - 1)
        words = [number(), *pick([], [], ["qid:12"])]
        words += [f"{key}:{'1' if random.random() < ones else number()}" for key in ids]
        gaps = [pick(" ", " ", " ", " ", "\t", "  ") for _ in words]
        line = "".join(word + gap for word, gap in zip(words, gaps, strict=True)).rstrip()
        lines.append(pick("", "", " ") + line + pick("", "", " ", " # a: 1:2", "#x"))
        lines += pick([], [], [], [""], ["# 1 2:3"], [" \t"])
    return pick("\n", "\r\n").join(lines) + pick("", "\n")


@pytest.mark.parametrize("seed", range(60))
def test_random_files_read_as_by_sklearn(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "data"
    path.write_bytes(random_text(random, ones=(0, 0.95, 1)[seed % 3]).encode())
    assert_read_as_by_sklearn(path)
    text, parts = Text(find_files([path])), int(random.integers(1, 9))
    starts = np.concatenate([LibsvmReader(text).survey(part, parts)[0] for part in range(parts)])
    found = re.finditer(rb"(?m)^[ \t]*[^#\s]", path.read_bytes())
    assert starts.tolist() == [match.start() for match in found]


NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan)"
LINE = re.compile(rf"\s*({NUMBER}(?:\s+|$))?(qid:\d+(?:\s+|$))?((?:\d+:{NUMBER}(?:\s+|$))*)", re.A)


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_line_is_read_whole_or_refused(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "data"
    for _ in range(150):
        line = list("-1 qid:3 5:1 12345678:1 7:2.5e1 123456789012:1 9:1")
        for at in random.integers(len(line), size=random.integers(1, 3)):
            line[at] = random.choice([*"0189 \t:.-+e,;x/", "", "::", "é", "\0"])
        path.write_text("".join(line), encoding="utf-8")
        match = LINE.fullmatch("".join(line))
        pairs = [entry.split(":") for entry in match[3].split()] if match else []
        if match and all(abs(float(value)) < 3.4e38 for _, value in pairs):
            assert read(path)[0][1] == [
                (int(key), float(np.float32(value))) for key, value in pairs
            ]
        else:
            with pytest.raises(InputError, match="line 1: expected"):
                read(path)


def test_labels_written_in_full_come_back_to_the_last_bit(tmp_path):
    random = np.random.default_rng(0)
    labels = (random.uniform(1, 10, 20_000) * 10.0 ** random.integers(-5, 30, 20_000)).tolist()
    (tmp_path / "data").write_text("\n".join(map(repr, labels)))
    assert [label for label, _ in read(tmp_path / "data")] == labels


def test_ids_span_64_bits_and_labels_are_optional(tmp_path):
    (path := tmp_path / "data").write_text(f"\ufeff1 {2**64 - 1}:2 0:1 {'0' * 30}7:nan\n{2**63}:1")
    (label, entries), (no_label, last) = read(path)
    assert (label, entries[:2], entries[2][0]) == (1, [(2**64 - 1, 2), (0, 1)], 7)
    assert np.isnan([no_label, entries[2][1]]).all()
    assert last == [(2**63, 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1 12;0.5", 'expected index:value, found "12;0.5"'),
        (b"1 3:", 'expected index:value, found "3:"'),
        (b"1 3:1,5", 'expected index:value, found "3:1,5"'),
        (b"1 -3:1", 'expected index:value, found "-3:1"'),
        (b"1 18446744073709551616:1", "expected an index below 2^64"),
        (b"1 3:1e39", "expected a value within"),
        (b"1 3:inf", "expected a value within"),
        (b"1,0 3:1", 'expected one finite number as the label, found "1,0"'),
        (b"1e999 3:1", "expected one finite number as the label"),
        (b"1 3:1\r0 4:1", "lines must end in LF or CRLF"),
        (b"1 \x1b[2J:1", r'expected index:value, found "\x1b[2J:1"'),
    ],
)
def test_the_first_broken_line_is_named(tmp_path, line, message):
    (tmp_path / "a").write_bytes(b"1 1:1")
    (tmp_path / "b").write_bytes(b"# note\n\n1 1:1\n" + line + b"\nalso broken\n")
    with pytest.raises(InputError, match=re.escape(f"b, line 4: {message}")):
        read(tmp_path)


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "data").write_bytes(b"1 1:1\n1" + b" 1:1" * (1 << 26) + b" 1:1" * 100_000)
    with pytest.raises(InputError, match="line 2: longer than 256 MB"):
        read(tmp_path)


def test_files_folders_and_globs(tmp_path):
    names = ["a/part-1", "a/part-0", "a/deep/x", "a/_SUCCESS", "a/.part-0.crc", "b[1]", "a/empty"]
    for label, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("" if "empty" in name else f"{label} 1:1")

    def labels(*patterns):
        return [label for label, _ in read(*(tmp_path / pattern for pattern in patterns))]

    assert labels("a") == labels("a/*") == labels("a/**") == [2, 1, 0]
    assert labels("b[1]", "a/part-?") == [5, 1, 0]


def test_other_tools_sample_files(shared):
    formats = shared / "formats"
    names = ["sklearn/*classification*", "liblinear/*", "angel/*.libsvm", "spark/*libsvm*"]
    paths = [path for name in names for path in formats.glob(name)]
    assert len(paths) == 7
    for path in [*paths, shared / "a9a/a9a.t", shared / "reuters-acq/small_test.dat"]:
        assert_read_as_by_sklearn(path)
    (row,) = read(formats / "sklearn/svmlight_invalid_order.txt")
    assert [key for key, _ in row[1]] == [5, 2, 15]
    for name in ("invalid", "multilabel"):
        with pytest.raises(InputError, match="one finite number as the label"):
            read(formats / f"sklearn/svmlight_{name}.txt")


@pytest.mark.parametrize("ones", [True, False])
def test_blocks_hold_the_same_rows_with_repeats_summed(ones):
    random = np.random.default_rng(0)
    starts = np.concatenate([[0], random.integers(0, 9, 200).cumsum()])
    ids = random.integers(0, 90, starts[-1]).astype(np.uint64)
    values = np.ones(len(ids), "f4") if ones else random.integers(0, 4, len(ids)).astype("f4")
    rows = Rows(starts, ids, values[:0] if ones else values, np.arange(200.0))
    block, keys = BlockBuilder(random).build(rows)
    built = sp.csr_matrix((block.values, keys[block.columns], block.starts), (200, 90))
    expected = sp.csr_matrix((values, ids, starts), (200, 90))
    assert (built.toarray() == expected.toarray()[block.labels.astype(int)]).all()
    assert all(len(set(row.indices)) == row.nnz for row in built)
    assert list(dict.fromkeys(block.columns.tolist())) == list(range(len(keys)))
    ready = block.rows_within(40)
    assert block.columns[: block.starts[ready]].max() < 40
    assert block.columns[: block.starts[ready + 1]].max() >= 40


@pytest.mark.parametrize(("rows", "lanes"), [(1, 1), (3, 8), (100, 7), (100_003, 4), (10**6, 16)])
def test_the_deal_is_complete_balanced_and_mixed(rows, lanes):
    deal, shares, seen = Deal(rows, 30 * rows, lanes, 8, seed=0), [], np.zeros(rows, int)
    for lane in range(lanes):
        shares.append(0)
        for block in range(deal.blocks_per_lane):
            spans = [deal.run_starts[run : run + 2] for run in deal.runs(lane, block)]
            own = np.concatenate([np.arange(0), *(np.arange(*span) for span in spans)])
            seen[own] += 1
            shares[-1] += len(own)
            assert len(own) < 1000 or abs((own < rows / 3).mean() - 1 / 3) < 0.03
    assert (seen == 1).all()
    assert max(shares) - min(shares) <= 2
