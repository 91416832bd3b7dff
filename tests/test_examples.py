import ast
import asyncio
import json
import subprocess
import sys

import aiohttp
import numpy as np
import pytest
import scipy.sparse as sp

import aangel
from tests.support import AANGEL, ROOT, coin_flips, write_libsvm

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("where", [["--threads", "2"], ["--workers", "2", "--sync", "ssp"]])
def test_the_factorization_machine_learns_what_no_linear_model_can(tmp_path, where):
    script, random = EXAMPLES / "factorization_machine.py", np.random.default_rng(0)
    assert len(script.read_text().splitlines()) < 100
    pairs = random.integers(50, size=(30_000, 2)) + np.array([0, 50])
    tastes = random.normal(size=(100, 2))
    x = sp.csr_matrix((np.ones(pairs.size), pairs.ravel(), np.arange(0, pairs.size + 1, 2)))
    y = coin_flips(random, 2 * tastes[pairs].prod(axis=1).sum(axis=1))
    train = write_libsvm(tmp_path / "train", x[:25_000], y[:25_000])
    test = write_libsvm(tmp_path / "test", x[25_000:], y[25_000:])
    words = [*AANGEL, "run", script, train, "--valid", test, *where, "--", "--save", tmp_path / "m"]
    result = json.loads(subprocess.check_output(words))
    assert (
        result["valid_logloss"]
        < 0.52
        < 0.66
        < aangel.LogisticRegression().fit(train).evaluate(test)["logloss"]
    )
    with np.load(tmp_path / "m.npz") as saved:
        assert (saved["ids"].tolist(), saved["rows"].shape) == (list(range(100)), (100, 9))


def test_the_quorum_leaves_a_straggler_behind_but_not_too_far():
    lines = subprocess.check_output([sys.executable, EXAMPLES / "quorum_controller.py"], text=True)
    bsp, quorum = (ast.literal_eval(line.partition("saw ")[2]) for line in lines.splitlines())
    assert bsp == [9] * 4
    assert min(quorum[:3]) >= 9 > quorum[3] >= 4


async def test_the_service_learns_while_it_scores():
    words = [sys.executable, EXAMPLES / "online_service.py", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as service:
        try:
            async with aiohttp.ClientSession(service.stdout.readline().strip()) as session:

                async def post(path, **body):
                    async with session.post(path, json=body) as response:
                        return (
                            (await response.json())["probability"]
                            if response.ok
                            else response.status
                        )

                good, bad = {"1": 1, str(2**63): 1}, {"1": 1, "5": 1}
                assert await post("/score", features=good) == 0.5
                for _ in range(40):
                    lessons = [
                        post("/learn", features=each, label=int(each is good))
                        for each in (good, bad)
                    ]
                    await asyncio.gather(*lessons, post("/score", features=good))
                assert (
                    await post("/score", features=good)
                    > 0.8
                    > 0.2
                    > await post("/score", features=bad)
                )
                assert await post("/score", features={"-1": 1}) == 400
                assert await post("/score", features={}) == 0.5
        finally:
            service.terminate()
    assert service.returncode == 0
