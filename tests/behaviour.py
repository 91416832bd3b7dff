"""What every algorithm must do. An algorithm's test class inherits this and plants a model."""

import csv
import io
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import aangel
from aangel.api import Training
from aangel.launch.cluster import EmbeddedCluster
from tests.simulated_crashes import under_crashes
from tests.support import libsvm_text, succeed


class Planted(NamedTuple):
    x: object
    y: np.ndarray
    test_x: object
    test_y: np.ndarray
    best_cost: float
    """The planted model's own cost on the test rows."""


class Behaviour:
    algorithm: str
    estimator: type
    options: tuple = ()
    """Pairs of a name and a value."""
    filler = "# no rows in this stretch of the bytes\n"
    slack = 0.05
    """How much more than the planted model's cost a fitted model may have."""

    def plant(self, random) -> Planted:
        raise NotImplementedError

    def cost(self, model, data: Planted) -> float:
        """Positive; lower is better."""
        raise NotImplementedError

    def make(self, **options):
        return self.estimator(**dict(self.options), **options)

    def outputs(self, model, x) -> np.ndarray:
        """The model's most detailed answers."""
        return model.predict(x)

    def text(self, x, y) -> str:
        """As a file has them, a line for each row."""
        return libsvm_text(x, y)

    def write(self, path, x, y):
        path.write_text(self.text(x, y))
        return path

    def printed_predictions(self, rows: list[dict]) -> list:
        return [float(row["prediction"]) for row in rows]

    def assert_same(self, one, other, data):
        assert (self.outputs(one, data.test_x) == self.outputs(other, data.test_x)).all()

    @pytest.fixture
    def data(self):
        return self.plant(np.random.default_rng(0))

    def test_recovers_a_planted_model(self, data):
        model = self.make().fit(data.x, data.y)
        assert self.cost(model, data) < data.best_cost * (1 + self.slack)

    def test_several_workers_are_as_good_as_one(self, data, processes):
        alone = self.cost(self.make(threads=1).fit(data.x, data.y), data)
        for several in (self.make(cluster=processes), self.make(threads=16)):
            assert self.cost(several.fit(data.x, data.y), data) < alone * 1.02

    @pytest.mark.parametrize("sync", ["ssp", "asp", "dynsgd"])
    def test_stale_modes(self, data, sync, processes):
        model = self.make(cluster=processes, sync=sync).fit(data.x, data.y)
        assert self.cost(model, data) < data.best_cost * (1 + self.slack)

    @pytest.mark.parametrize("threads", [1, 4])
    def test_sorted_data(self, data, threads, tmp_path):
        order = np.argsort(data.y, kind="stable")
        path = self.write(tmp_path / "sorted", data.x[order], data.y[order])
        cost = self.cost(self.make(threads=threads).fit(path), data)
        assert cost < data.best_cost * (1 + self.slack)

    def test_empty_shards_and_uneven_files_change_nothing(self, data, processes, tmp_path):
        lines = self.text(data.x, data.y).splitlines()
        comments = self.filler * (len("".join(lines)) // len(self.filler) + 1)
        for name, text in enumerate(["", lines[0], comments, "\r\n".join(lines[1:]), ""]):
            (tmp_path / f"part-{name}").write_bytes(text.encode())
        split = self.make(cluster=processes).fit(tmp_path)
        self.assert_same(split, self.make(cluster=processes).fit(data.x, data.y), data)

    def test_more_workers_than_rows(self, data, processes):
        rows = np.unique(data.y, return_index=True)[1]
        rows = rows[[0, len(rows) // 2, -1]] if len(rows) > 2 else rows
        x, y = data.x[rows], data.y[rows]
        expected = self.outputs(self.make(threads=1).fit(x, y), x)
        found = self.outputs(self.make(cluster=processes).fit(x, y), x)
        assert np.abs(found - expected).max() < 0.1 * np.ptp(expected)

    def test_the_same_seed_and_lanes_give_the_same_bytes(self, data, processes, tmp_path):
        saved = []
        for cluster, seed in ((EmbeddedCluster(threads=4), 7), (processes, 7), (processes, 8)):
            model = self.make(cluster=cluster, random_state=seed).fit(data.x, data.y)
            saved.append(self.outputs(model, data.test_x).tobytes())
        assert saved[0] == saved[1] != saved[2]

    def test_crashes_change_nothing(self, data):
        def prepare(**options):
            cluster = EmbeddedCluster(3, threads=1)
            return Training(
                self.algorithm, data.x, data.y, cluster=cluster, **dict(self.options), **options
            ).run

        unbroken, survivors, events = under_crashes(prepare, range(6))
        for model in survivors:
            self.assert_same(model, unbroken, data)
        assert any(event["kind"] == "restart" for event in events)

    def test_save_load_and_pickle(self, data, tmp_path):
        model = self.make().fit(data.x, data.y)
        model.save(tmp_path / "model")
        self.assert_same(aangel.load(tmp_path / "model"), model, data)
        self.assert_same(pickle.loads(pickle.dumps(model)), model, data)

    async def test_the_command_line_equals_python(self, data, tmp_path):
        train = self.write(tmp_path / "train", data.x, data.y)
        test = self.write(tmp_path / "test", data.test_x, data.test_y)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.options]
        succeed("train", self.algorithm, train, "--model", tmp_path / "m", "--seed", 3, *flags)
        model = self.make(random_state=3).fit(data.x, data.y)
        self.assert_same(aangel.load(tmp_path / "m"), model, data)
        awaited = await aangel.train(self.algorithm, train, random_state=3, **dict(self.options))
        self.assert_same(awaited, model, data)
        printed = io.StringIO(succeed("predict", tmp_path / "m", test))
        predictions = self.printed_predictions(list(csv.DictReader(printed)))
        assert predictions == model.predict(data.test_x).tolist()
