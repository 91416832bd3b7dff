"""Deals a data set's rows to lanes and blocks, by row number alone.

Each block takes one short run of rows from each of many stretches of the data. So blocks are fair
samples even when the data is sorted, lanes get equal shares whatever the file sizes, and the same
rows give the same blocks from any format.
"""

import numpy as np

from aangel.base.arrays import I64

MOST_ROWS, MOST_INDEXED_ROWS = 1 << 14, 1 << 15
"""A block with its own key list is larger, so that common keys travel less often."""
_MOST_BLOCK_ENTRIES = 1 << 22
_RUNS_PER_BLOCK = 64
_FINE_RUNS_PER_BLOCK = 2048


class Deal:
    def __init__(
        self,
        rows: int,
        entries: int,
        lanes: int,
        least_blocks: int,
        seed: int,
        *,
        finely: bool = False,
        most_rows: int = MOST_ROWS,
    ) -> None:
        """Every lane gets `blocks_per_lane` blocks, some empty if the rows are very few."""
        self._lanes = lanes
        # A power of two, so that a rough count of entries gives the same deal as an exact one.
        wide_limit = 1 << (_MOST_BLOCK_ENTRIES * rows // max(entries, 1)).bit_length() >> 1
        block_rows = max(1, min(most_rows, wide_limit))
        least_blocks = min(least_blocks, rows // lanes)
        self.blocks_per_lane = max(1, least_blocks, -(-rows // (lanes * block_rows)))
        blocks = self.blocks_per_lane * lanes
        most_runs = _FINE_RUNS_PER_BLOCK if finely else _RUNS_PER_BLOCK
        stretches = 1 if blocks == 1 else min(most_runs, max(1, -(-rows // blocks)))
        runs = stretches * blocks
        numbers = np.arange(runs + 1, dtype=np.int64)
        self.run_starts: I64 = numbers * (rows // runs) + np.minimum(numbers, rows % runs)
        """The first row of each run, and then the number of rows."""
        # Turning each stretch by its own amount keeps periodic data from lining up with blocks.
        self._turns = np.random.default_rng([seed, 0]).integers(blocks, size=stretches)

    def runs(self, lane: int, block: int) -> I64:
        """The numbers of the runs that make up a block, ascending."""
        blocks = self.blocks_per_lane * self._lanes
        places = (self._turns + block * self._lanes + lane) % blocks
        runs = np.arange(len(self._turns)) * blocks + places
        return np.asarray(runs[self.run_starts[runs + 1] > self.run_starts[runs]])
