"""Compiling, caching and calling kernels."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from aangel.base import scatter
from aangel.base.object_cache import supply
from aangel.base.threads import available_cpus
from tests.support import AANGEL, ROOT

KERNEL = """
from aangel.base.arrays import F64
from aangel.base.kernel import kernel
from callee import factor

@kernel
def scaled_first(values: F64, offset: float) -> float:
    return values[0] * factor() + offset
"""
CALLEE = "from aangel.base.kernel import helper\n@helper\ndef factor():\n    return {}\n"
CALL = (
    "import sys, numpy, caller;"
    "print(caller.scaled_first(numpy.array([2.0]), 0.5), 'numba' in sys.modules)"
)


def run(words, folder, **environment):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **environment}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), "compiling" in done.stderr


def test_the_cache_notices_an_edited_callee_and_a_damaged_file(tmp_path):
    def call():
        return run([sys.executable, "-c", CALL], tmp_path, AANGEL_CACHE=str(tmp_path / "cache"))

    (tmp_path / "caller.py").write_text(KERNEL)
    (tmp_path / "callee.py").write_text(CALLEE.format(3))
    assert call() == ("6.5 False", True)
    assert call() == ("6.5 False", False)
    (tmp_path / "callee.py").write_text(CALLEE.format(4))
    assert call() == ("8.5 False", True)
    for cached in (tmp_path / "cache").glob("*.o"):
        cached.write_bytes(cached.read_bytes()[:-100])
    assert call() == ("8.5 False", True)


def test_a_kernel_may_have_the_name_of_a_function_that_it_calls(tmp_path):
    source = KERNEL.replace("scaled_first", "tanh").replace("values[0]", "math.tanh(values[0])")
    (tmp_path / "caller.py").write_text(f"import math\n{source}")
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    words = [sys.executable, "-c", CALL.replace("scaled_first", "tanh")]
    printed, _ = run(words, tmp_path, AANGEL_CACHE=str(tmp_path / "cache"))
    assert float(printed.split()[0]) == pytest.approx(np.tanh(2) + 0.5)


def test_an_object_file_is_made_once(tmp_path):
    path, made = tmp_path / "module.o", []

    def make():
        made.append(supply(path, make))  # A second compiler finds it in hand.
        return b"code"

    path.write_bytes(b"half of an object file")
    supply(path, make)
    supply(path, make)
    assert len(made) == 1 and path.read_bytes()[:-4] == b"code"


def test_a_read_only_install_with_no_home_compiles_once(tmp_path):
    site, temporary = tmp_path / "site", tmp_path / "tmp"
    shutil.copytree(ROOT / "aangel", site / "aangel", ignore=shutil.ignore_patterns("__pycache__"))
    installed = sorted(site.rglob("*"))
    for path in installed:
        path.chmod(0o555)
    temporary.mkdir()
    (tmp_path / "data").write_text("1 1:2.5 2:1\n0 2:1 1:-1\n1 3:1\n")
    # Nobody can make a folder under a file, not even root, whom permissions do not stop.
    places = {"PYTHONPATH": str(site), "TMPDIR": str(temporary), "HOME": str(tmp_path / "data")}
    places |= {"AANGEL_CACHE": "", "XDG_CACHE_HOME": ""}
    assert run([*AANGEL, "train", "logistic", "data", "--model", "m"], tmp_path, **places)[1]
    for words in (
        "train svm data --model m --workers 2 --servers 2 --l1 0.01 --valid data",
        "train linear data --model m --loss huber --optimizer sgd",
        "predict m data",
        "evaluate m data",
    ):
        assert not run([*AANGEL, *words.split()], tmp_path, **places)[1], words
    assert sorted(site.rglob("*")) == installed
    for path in installed:
        path.chmod(0o755)


@pytest.mark.parametrize(
    "rows",
    [
        np.ones((4, 2), np.float32)[::2],
        np.ones((2, 2), np.float32, order="F"),
        np.ones((2, 2), np.dtype(np.float32).newbyteorder()),
        np.ones((2, 2), np.uint32),
        np.ones((2, 2), np.float16),
        np.ones((2, 2), object),
        np.ones(4, np.float32),
        [[1.0, 1.0], [1.0, 1.0]],
        None,
    ],
)
def test_arrays_of_the_wrong_kind_never_reach_machine_code(rows):
    table = np.zeros((4, 2), np.float32)
    with pytest.raises(TypeError, match=r"argument 3 of _move .* 2-D array of float32 or float64"):
        scatter.add(table, np.zeros(2, np.uint32), rows)
    assert not table.any()


def test_arrays_with_one_annotation_share_a_dtype():
    with pytest.raises(TypeError, match="same dtype"):
        scatter.add(np.zeros((4, 2), np.float32), np.zeros(2, np.uint32), np.zeros((2, 2)))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", np.longlong])
def test_each_dtype_gets_its_own_variant(dtype):
    table = np.ones((2, 1), dtype)
    scatter.add(table, np.array([1, 1], np.uint32), np.array([[2], [3]], dtype))
    assert table.tolist() == [[1], [6]]


def test_numbers_of_the_wrong_kind_or_count_are_refused():
    source, copy, ends = np.ones(4, np.uint8), np.zeros(4, np.uint8), np.array([[0], [1], [0]])
    with pytest.raises(TypeError, match="integer"):
        scatter._copy_spans(source, *ends, 1.0, copy)
    with pytest.raises(OverflowError):
        scatter._copy_spans(source, *ends, 2**63, copy)
    with pytest.raises(TypeError, match="takes 6 arguments, not 5"):
        scatter._copy_spans(source, *ends, 1)
    assert not copy.any()
    assert scatter._copy_spans(source, *ends, np.int32(2), copy) is None
    assert copy.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("line", ["assert values[0]", "values[0] = values.copy()[0]"])
def test_a_kernel_that_raises_or_allocates_is_refused(tmp_path, line):
    (tmp_path / "caller.py").write_text(KERNEL.replace("    return", f"    {line}\n    return"))
    (tmp_path / "callee.py").write_text(CALLEE.format(3))
    with pytest.raises(AssertionError, match="compiling kernels failed"):
        run([sys.executable, "-c", CALL], tmp_path, AANGEL_CACHE=str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_container_quota_limits_the_threads(tmp_path, files, most):
    (tmp_path / "cpu").mkdir()
    unlimited = available_cpus(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path) == (most or unlimited)
