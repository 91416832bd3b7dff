"""Server-side functions and update rules, against numpy."""

import dataclasses

import numpy as np
import pytest

from aangel import InputError, JobError
from aangel.launch.cluster import EmbeddedCluster
from aangel.program import FTRL, SGD, AdaGrad, Adam, Mean, Rule, Sum
from tests.support import run_program

LEFT, RIGHT = np.random.default_rng(0).normal(size=(2, 300, 5)).round().astype(np.float32) * 1.5
KEYS = np.arange(300, dtype=np.uint64) << np.uint64(40)


async def make(worker, dense, name, **options):
    """A table, and functions that push and pull all of it."""
    if dense:
        table = await worker.dense_table(name, LEFT.shape, tile=(70, 2), **options)
        return table, lambda rows: table.push(rows, clock=True), table.pull
    table = await worker.table(name, 5, **options)
    return table, lambda rows: table.push(KEYS, rows, clock=True), lambda: table.pull(KEYS)


async def algebra(worker, dense):
    (left, push_left, pull), (right, push_right, _) = [await make(worker, dense, n) for n in "lr"]
    await push_left(LEFT / worker.lanes)
    await push_right(RIGHT / worker.lanes)
    found = [await left.sum(), await left.norm(), await left.dot(right), await left.count_nonzero()]
    await left.axpy(2, right)
    await left.scale(0.5)
    mixed = await pull()
    await left.fill_normal(3, seed=7)
    return found, mixed, await pull()


@pytest.mark.parametrize("dense", [False, True])
def test_built_in_functions(cluster, dense):
    alone = run_program(EmbeddedCluster(), algebra, dense, lanes=1)[0][2]
    assert abs(alone.mean()) < 0.3 and 2.8 < alone.std() < 3.2
    assert np.abs(np.corrcoef(alone.T) - np.eye(5)).max() < 0.2
    for found, mixed, filled in run_program(cluster, algebra, dense):
        expected = [LEFT.sum(), np.linalg.norm(LEFT), (LEFT * RIGHT).sum(), np.count_nonzero(LEFT)]
        assert found == pytest.approx(expected)
        assert (mixed == (LEFT + 2 * RIGHT) / 2).all()
        assert (filled == alone).all()


@dataclasses.dataclass(frozen=True)
class Momentum(Rule):
    depth = 1
    decay: float

    def step(self, values, state, change):
        state[..., 0] = self.decay * state[..., 0] + change
        values -= state[..., 0]


GRADIENTS = np.random.default_rng(1).normal(0.1, 1, (12, *LEFT.shape)).astype(np.float32)
RULES = [SGD(0.1), AdaGrad(0.3), FTRL(0.3, l1=0.2), Adam(0.01), Momentum(0.5), Mean(), Sum()]


def by_the_book(rule):
    weights, first, squares = np.zeros((3, *LEFT.shape))
    for step, gradient in enumerate(GRADIENTS.astype(float), 1):
        old, squares = squares, squares + gradient**2
        if isinstance(rule, SGD):
            weights -= 0.1 * gradient
        elif isinstance(rule, AdaGrad):
            weights -= 0.3 * gradient / np.sqrt(1 + squares)
        elif isinstance(rule, FTRL):
            first += gradient - (np.sqrt(1 + squares) - np.sqrt(1 + old)) / 0.3 * weights
            weights = (
                -np.sign(first) * (abs(first) - 0.2 * step).clip(0) * 0.3 / np.sqrt(1 + squares)
            )
        elif isinstance(rule, Adam):
            first, squares = 0.9 * first + 0.1 * gradient, 0.999 * old + 0.001 * gradient**2
            weights -= (
                0.01 * first / (1 - 0.9**step) / (np.sqrt(squares / (1 - 0.999**step)) + 1e-8)
            )
        elif isinstance(rule, Momentum):
            first = 0.5 * first + gradient
            weights -= first
        else:
            weights += gradient / (4 if isinstance(rule, Mean) else 1)
    return weights


async def stepping(worker, dense):
    results = []
    for number, rule in enumerate(RULES):
        _, push, pull = await make(worker, dense, f"t{number}", rule=rule)
        for gradient in GRADIENTS:
            await push(gradient / worker.lanes)
        results.append(await pull())
    return results


@pytest.mark.parametrize("dense", [False, True])
def test_rules_take_one_step_on_each_clocks_summed_gradient(cluster, dense):
    for rule, found in zip(RULES, run_program(cluster, stepping, dense)[0], strict=True):
        expected = by_the_book(rule)
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=str(rule))
        assert not isinstance(rule, FTRL) or (found == 0).sum() == (expected == 0).sum() > 100


async def senseless(worker, mistake):
    table = await worker.table("fine")
    if mistake == "layout":
        await table.dot(await worker.dense_table("d", (1, 1)))
    elif mistake == "width":
        await table.axpy(1, await worker.table("wide", 2))
    elif mistake == "sync":
        await worker.table("fine", sync="ssp")
    else:
        options = {
            "gradients": {"sync": "dynsgd", "rule": Adam()},
            "counts": {"sync": "dynsgd", "dtype": "int32"},
            "lonely mean": {"sync": "asp", "rule": Mean()},
            "mode": {"sync": "sps"},
        }
        await worker.table("t", **options[mistake])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("layout", "one keyspace, or dense"),
        ("width", "rows must be alike"),
        ("sync", "another sync"),
        ("gradients", "dynsgd .* needs the rule Mean, not Adam"),
        ("counts", "needs floats"),
        ("lonely mean", "asp applies each push alone"),
        ("mode", "sync must be one of"),
    ],
)
def test_what_makes_no_sense_is_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        run_program(EmbeddedCluster(), senseless, mistake)


def test_a_rules_numbers_are_checked():
    with pytest.raises(InputError, match="learning_rate must be a number above 0"):
        AdaGrad(-1)


class Picky(Rule):
    def step(self, values, state, change):
        raise ValueError("not that")


async def test_a_rule_that_fails_spoils_only_its_own_table():
    async with EmbeddedCluster() as cluster:
        spoiled, sound = await cluster.table("p", rule=Picky()), await cluster.table("a")
        await spoiled.push([1], [1])
        await sound.push([1], [2])
        assert await sound.pull([1]) == 2
        with pytest.raises(
            JobError, match=r"Picky.. failed on a push to table p: ValueError: not that"
        ):
            await spoiled.pull([1])


async def test_a_gradient_that_is_not_finite_is_refused_and_changes_nothing():
    async with EmbeddedCluster() as cluster:
        table = await cluster.table("w", rule=SGD(1))
        for bad in (np.nan, 1e300):
            with pytest.raises(InputError, match="push to w has NaN or infinity"):
                await table.push([1], [bad])
        await table.push([1], [2])
        assert await table.pull([1]) == -2
