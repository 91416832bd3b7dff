"""A Ray cluster with two nodes of two CPUs each."""

import asyncio
import os

import numpy as np
import pytest
import ray
from ray.cluster_utils import Cluster

import aangel
from aangel import InputError
from tests.engines import workloads
from tests.engines.daemons import our_processes
from tests.engines.workloads import assert_as_local, struck, table_for, trained
from tests.support import ROOT, coin_flips, wait_until

# Ray leaves files and processes to the garbage collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning", "ignore:::ray"
)
NODE = {"num_cpus": 2, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module")
def nodes(_confined):
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", PYTHONPATH=str(ROOT))
    made = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    try:
        made.add_node(**NODE)
        ray.init(made.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        yield made
    finally:
        ray.shutdown()
        made.shutdown()


def dataset_of(table):
    return ray.data.from_pandas([table[at : at + 250] for at in range(0, len(table), 250)])


def test_a_lazy_dataset_of_arrays_needs_no_cluster_argument(nodes):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 5))
    y = coin_flips(random, x @ random.normal(size=5))
    data = ray.data.range(2000, override_num_blocks=3).map_batches(
        lambda batch: {"features": x[batch["id"]], "label": y[batch["id"]]}
    )
    found, expected = (aangel.LogisticRegression(l2=0.01).fit(*each) for each in ([data], [x, y]))
    assert np.allclose(found.predict_proba(x), expected.predict_proba(x), atol=0.01)
    wait_until(lambda: not our_processes() and ray.available_resources().get("CPU") == 4)


def test_a_lack_of_room_is_refused(nodes):
    with pytest.raises(InputError, match="no room for 5 workers"):
        trained("logistic", table_for("logistic"), aangel.RayCluster(5, node_timeout=0.5))


class TestOpen:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, nodes):
        with aangel.RayCluster(threads=1, node_timeout=10) as opened:
            yield opened

    @pytest.mark.parametrize("algorithm", workloads.ALGORITHMS)
    def test_the_model_is_that_of_a_local_run(self, cluster, algorithm):
        assert_as_local(trained(algorithm, dataset_of(table_for(algorithm)), cluster), algorithm)

    def test_each_node_has_a_worker(self, cluster):
        places = cluster.wait(lambda session: asyncio.sleep(0, session.nodes.depots()))
        assert len({each.place for each in places.values()}) == 2

    def test_a_dataset_that_could_never_be_computed_is_refused(self, cluster):
        others = ray.util.placement_group([{"CPU": 1}] * 2)
        wait_until(lambda: not ray.available_resources().get("CPU"))
        with pytest.raises(InputError, match=r"materialize\(\) before"):
            trained("logistic", ray.data.range(10), cluster)
        ray.util.remove_placement_group(others)

    @pytest.mark.parametrize("victim", ["worker", "node"])
    def test_a_job_survives_a_kill(self, nodes, cluster, victim):
        def strike():
            if victim == "node":
                nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
            else:
                next(
                    each for each in our_processes() if "agent" in each.cmdline()[3]
                ).parent().kill()

        data = dataset_of(table_for("logistic"))
        model, events = struck("logistic", data, cluster, strike, epochs=600)
        restart = next(event for event in events if event["kind"] == "restart")
        assert restart["step"] and "Ray node" in restart["cause"]
        assert_as_local(model, "logistic", epochs=600)
