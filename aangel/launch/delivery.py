"""Brings the partitions of an engine's table to the workers, and again if a host is lost."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from aangel.base.arrays import Array
from aangel.base.errors import JobError
from aangel.launch.attempt import new_number
from aangel.launch.contact import Contact
from aangel.launch.depot import DepotPlace, Handover, Receipt
from aangel.launch.engine_hosts import EngineNodes
from aangel.program.shares import Part

if TYPE_CHECKING:
    from aangel.data.frames import SpreadFrame

_MOST_TRIES = 5


class Delivery:
    """An input's source. Its rows never come to the client."""

    def __init__(self, frame: SpreadFrame, places: Mapping[str, int]) -> None:
        self._frame, self._places, self._number = frame, places, new_number()
        self._depots: list[DepotPlace] = []
        self._receipts: list[Receipt] = []

    def read(self, spans: Sequence[Sequence[int]]) -> Sequence[Array]:
        raise JobError(f"{self._frame.name} is not at the client")

    def identity(self) -> Any:
        return [(each.heights, each.checksum) for each in self._receipts]

    async def make(self, contact: Contact) -> dict[str, Any]:
        """What lanes are told.

        All partitions are made anew if any is lost, since after a shuffle they only fit together.
        """
        nodes = contact.nodes
        assert isinstance(nodes, EngineNodes) and nodes.network.timeout_s
        for tries in itertools.count():
            await contact.complete()
            depots = list(dict.fromkeys(nodes.depots().values()))
            if self._depots and {*self._depots} <= {*depots}:
                break
            if tries == _MOST_TRIES:
                raise JobError(f"hosts were lost again and again while {self._frame.name} was read")
            if self._receipts or tries:  # A new host may have taken the last slot.
                await nodes.room.confirm()
            self.discard(contact)
            handover = Handover(self._number, depots, nodes.secret, nodes.network.timeout_s)
            try:
                self._receipts = await self._frame.spread(self._places, handover)
                self._depots = depots
            except JobError:
                await contact.complete()
                if {*depots} <= {*nodes.depots().values()}:
                    raise
        return {"parts": self._parts(nodes.depots()), "workers": len(nodes.depots())}

    def _parts(self, depots_by_rank: Mapping[int, DepotPlace]) -> list[Part]:
        ranks, parts = {depot: rank for rank, depot in depots_by_rank.items()}, []
        for receipt in self._receipts:
            depot, offset = self._depots[receipt.depot], 0
            path = f"{depot.folder}/{receipt.name}"
            for size, height in zip(receipt.sizes, receipt.heights, strict=True):
                parts.append(Part(ranks[depot], path, offset, size, height))
                offset += size
        return parts

    def discard(self, contact: Contact) -> None:
        assert isinstance(contact.nodes, EngineNodes)
        contact.nodes.discard(self._number)
        self._depots, self._number = [], new_number()
