"""A custom controller: a lane goes on once most lanes have caught up.

python examples/quorum_controller.py
"""

import asyncio

import aangel
from aangel.program import Controller, Worker

CLOCKS = 10


class Quorum(Controller):
    """Reads wait for three lanes in four, and for the rest only past the staleness."""

    def may_read(self, clock: float) -> bool:
        arrived = sum(each >= clock for each in self.clocks)
        return 4 * arrived >= 3 * len(self.clocks) and clock - self.slowest <= self.staleness


async def count_clocks(worker: Worker, _) -> list[int]:
    """Returns how many clocks each lane had ended when this one began its last."""
    ended = await worker.table("ended", dtype="int64")
    for _ in range(CLOCKS):
        seen = await ended.pull(range(worker.lanes))
        await asyncio.sleep(0.2 if worker.rank == 3 else 0.01)
        await ended.push([worker.rank], [1], clock=True)
    return seen.ravel().tolist()


async def main() -> None:
    async with aangel.LocalCluster(workers=2, threads=2) as cluster:
        for name, sync in (("bsp", "bsp"), ("quorum", Quorum)):
            results = await cluster.run(count_clocks, sync=sync, staleness=5)
            print(f"{name}: lane 0 last saw {results[0]}")


if __name__ == "__main__":
    asyncio.run(main())
