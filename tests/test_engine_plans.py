"""What the client decides for Spark and Ray, with the engine played by a script."""

import asyncio
from types import SimpleNamespace

import pytest

from aangel.base.errors import JobError
from aangel.launch import spark_slots
from aangel.launch.delivery import Delivery
from aangel.launch.depot import DepotPlace, Receipt
from aangel.launch.engine_hosts import EngineNodes, Reservation


class FlakyHost(EngineNodes):
    """The one worker's host is lost during each of the first readings."""

    name, secret, network = "the data", "", SimpleNamespace(timeout_s=1)
    room = Reservation(1, 1, "127.0.0.1")

    def __init__(self, losses):
        self.losses, self.host = losses, 0

    def depots(self):
        return {0: DepotPlace("executor", "127.0.0.1", f"host{self.host}")}

    def discard(self, delivery):
        pass

    async def spread(self, places, handover):
        if self.host < self.losses:
            self.host += 1
            raise JobError("a task failed")
        return [Receipt(depot=0, name="rows", sizes=[80, 40], heights=[5, 2], checksum=0)]


def deliver(losses):
    engine = FlakyHost(losses)
    contact = SimpleNamespace(nodes=engine, complete=lambda: asyncio.sleep(0))
    return asyncio.run(Delivery(engine, {}).make(contact))


@pytest.mark.parametrize("losses", [0, 4])
def test_a_delivery_that_succeeds_is_kept(losses):
    path = f"host{losses}/rows"
    assert deliver(losses) == {"parts": [(0, path, 0, 80, 5), (0, path, 80, 40, 2)], "workers": 1}


def test_a_delivery_gives_up_after_five_losses():
    with pytest.raises(JobError, match="lost again and again while the data was read"):
        deliver(5)


def test_executors_of_unknown_size_have_a_slot_each(monkeypatch):
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.task.cpus": "2",
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": "4",
    }
    context = SimpleNamespace(
        master="spark://127.0.0.1", getConf=lambda: SimpleNamespace(getAll=settings.items)
    )
    monkeypatch.setattr(spark_slots, "capacity", lambda _: spark_slots.Capacity(1, slots=0))
    room = asyncio.run(spark_slots.reservation(context, 3, None, 1))
    assert (room.workers, room.threads) == (3, 2)
