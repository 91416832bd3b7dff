"""Other tools' sample files, against scikit-learn's reader and numpy's."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from aangel import InputError
from aangel.data.batches import Feed, Wanted
from aangel.data.options import ReadingOptions

REFUSED = {"svmlight_invalid.txt": "python", "svmlight_multilabel.txt": "1,0"}


def read(path, **options):
    def matrix(rows):
        values = rows.values if len(rows.values) else np.ones(len(rows.ids))
        return sp.csr_matrix((values, rows.ids, rows.starts), (rows.height, 1000)).toarray()

    wanted = Wanted(ReadingOptions(**options), "number")
    matrices, labels, _ = zip(*Feed(None, None, 0, None).map(matrix, path, wanted), strict=True)
    return np.vstack(matrices), np.concatenate(labels)


def reference(path):
    if path.name == "svmlight_invalid_order.txt":
        return sp.csr_matrix(([2.5, -5.2, 1.5], [5, 2, 15], [0, 3])).toarray(), [-1]
    if path.suffix == ".dummy":
        x, y = load_svmlight_file(path.parents[2] / "a9a/a9a.t", zero_based=False)
        return x.toarray(), np.where(y > 0, 1, -1)
    if path.suffix == ".dense" or "movielens" in path.name:
        table = np.loadtxt(path.read_text().replace("::", " ").splitlines())
        return table[:, 1:], table[:, 0]
    x, y = load_svmlight_file(path, zero_based=True)
    return x.toarray(), y


def test_every_sample_is_read_or_refused(shared):
    paths = sorted((shared / "formats").glob("*/*"))
    assert len(paths) >= 16
    for path in paths:
        if path.name in REFUSED:
            with pytest.raises(
                InputError, match=f'number as the label, found "{REFUSED[path.name]}"'
            ):
                read(path)
            continue
        x, y = read(path, **({"format": "dummy"} if path.suffix == ".dummy" else {}))
        expected, labels = reference(path)
        np.testing.assert_allclose(y, labels, rtol=1e-15, err_msg=path.name)
        padded = np.pad(expected, ((0, 0), (0, 1000 - expected.shape[1])))
        np.testing.assert_allclose(x, padded, rtol=1e-7, err_msg=path.name)
