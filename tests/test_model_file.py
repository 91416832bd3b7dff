import errno
import os

import numpy as np
import pytest

import aangel
from aangel import InputError, JobError
from tests.support import ROOT

X, Y = np.array([[1, 0, 5], [0, 1, 6], [1, 1, 4], [0, 0, 7.0]]), ["a", "b", "a", "b"]


@pytest.fixture
def path(tmp_path):
    aangel.LogisticRegression(epochs=1).fit(X, Y).save(tmp_path / "model")
    return tmp_path / "model"


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            aangel.load(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), aangel.load(path).predict_proba(X), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert (aangel.load(path).predict_proba(X) == expected).all()
        except InputError:
            refused += 1
    assert refused > len(whole) / 2


def test_a_newer_format_asks_for_an_upgrade(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + b"\x02" + whole[9:])
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        aangel.load(path)


def test_a_full_disk_leaves_the_earlier_model(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(JobError, match="No space left"):
        aangel.LinearSVC().fit(X, Y).save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [earlier]


def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    aangel.LinearSVC().fit(X, Y).save(link)
    assert link.is_symlink()
    assert (aangel.load(path).algorithm, path.stat().st_mode & 0o777) == ("svm", 0o600)


def test_a_file_of_format_version_1_still_opens():
    model = aangel.load(ROOT / "tests/models/logistic-v1.model")
    assert (model.classes_.tolist(), len(model.history_)) == (["a", "b"], 3)
    rows = [{0: 1, 2: 5}, {1: 1, 2: None}]
    np.testing.assert_allclose(
        model.predict_proba(rows)[:, 1], [0.838583413, 0.351130368], rtol=1e-6
    )
