"""Lanes that read neighbouring stretches of text, where a quoted cell may span two."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from aangel.base.errors import InputError

if TYPE_CHECKING:
    from aangel.program.worker import Worker


async def read_stretches[T](
    worker: Worker,
    bounds: list[int],
    overrun: int,
    read: Callable[[int, int], Awaitable[tuple[T, int]]],
) -> tuple[T, int]:
    """A collective. Returns this lane's result, and the last lane's overrun.

    Lane i reads from `bounds[i]` to the next. `read` also says where its last row ended if that was
    past its stop, as `overrun` does for whatever came before. A lane bets that its stretch starts
    outside quotes, and reads again if it did not. So a lane's error counts only once all lanes
    before it are known to have started right.
    """
    starts, read_from = [max(bounds[0], overrun), *bounds[1:-1]], -1
    while True:
        if (start := starts[worker.rank]) != read_from:
            read_from, own_overrun, fault = start, 0, None
            try:
                result, own_overrun = await read(start, bounds[worker.rank + 1])
            except InputError as error:
                if worker.rank == 0:
                    raise
                fault = str(error)
        outcomes: list[Any] = await worker.gather([own_overrun, fault])
        overruns = [overrun, *(each for each, _ in outcomes)]
        right = [max(pair) for pair in zip(bounds[:-1], overruns, strict=False)]
        for used, wanted, (_, message) in zip(starts, right, outcomes, strict=True):
            if used != wanted:
                break
            if message:
                raise InputError(message)
        else:
            return result, overruns[-1]
        starts = right
