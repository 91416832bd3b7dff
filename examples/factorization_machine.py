"""A factorization machine (Rendle, 2010) for labels above and not above zero.

aangel run examples/factorization_machine.py train.svm --valid test.svm --sync ssp -- --save fm.npz
"""

import argparse
import functools

import numpy as np
from scipy.special import expit

from aangel.program import AdaGrad, Worker

parser = argparse.ArgumentParser(prog="factorization_machine.py")
parser.add_argument("--factors", type=int, default=8)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--l2", type=float, default=0.1, help="paid on each step of a feature")
parser.add_argument("--save", help="where the first lane writes the model, as .npz")

ROWS_PER_STEP = 256


def forward(x, labels, rows, bias):
    """A feature's row is its linear weight and then its factors."""
    factors = rows[:, 1:]
    sums = x @ factors
    pairs = (sums**2).sum(axis=1) - x.power(2) @ (factors**2).sum(axis=1)
    margins = bias + x @ rows[:, 0] + pairs / 2
    loss = np.logaddexp(0, np.where(labels, -margins, margins)).sum()
    return loss, expit(margins) - labels, sums


def gradients(x, labels, rows, bias):
    loss, errors, sums = forward(x, labels, rows, bias)
    by_factor = x.T @ (errors[:, None] * sums) - rows[:, 1:] * (x.power(2).T @ errors)[:, None]
    return loss, np.column_stack([x.T @ errors, by_factor]), errors.sum()


async def load(worker: Worker, name: str):
    data = await worker.open(name)
    blocks = await data.load(least_blocks=data.rows // (worker.lanes * ROWS_PER_STEP))
    return data.rows, [(each.keys, each.matrix(), each.block.labels > 0) for each in blocks]


async def main(worker: Worker, args: list[str]):
    options = parser.parse_args(args)
    rule = AdaGrad(options.rate, l2=options.l2)
    features = await worker.table("features", 1 + options.factors, rule=rule)
    bias = await worker.dense_table("bias", (1, 1), rule=AdaGrad(options.rate))
    count, batches = await load(worker, "train")
    await features.fill_normal(0.05, worker.seed)

    for epoch in range(options.epochs):
        order = [batches[at] for at in worker.random(epoch).permutation(len(batches))]
        pulls, total = features.streams(keys for keys, _, _ in order), 0.0
        for (keys, x, labels), pull in zip(order, pulls, strict=True):
            step = functools.partial(gradients, x, labels, await pull, (await bias.pull()).item())
            loss, by_feature, by_bias = await worker.compute(step)
            await features.push(keys, by_feature, clock=True)
            await bias.push([by_bias], clock=True)
            total += loss
        result = {"epoch": epoch + 1, "logloss": await worker.reduce(total) / count}
        if worker.rank == 0:
            worker.report("round", record=result)

    intercept = (await bias.pull()).item()
    if options.save and worker.rank == 0:
        ids, rows = await features.items()
        np.savez(options.save, ids=ids, rows=rows, bias=intercept)
    if "valid" in worker.inputs:
        count, batches = await load(worker, "valid")
        total = 0.0
        for keys, x, labels in batches:
            rows = await features.pull(keys)
            total += (await worker.compute(forward, x, labels, rows, intercept))[0]
        result["valid_logloss"] = await worker.reduce(total) / count
    return result
