import numpy as np
import pytest

from aangel.sync.bsp import BSP
from aangel.sync.controller import Apply, Proceed


def test_a_clock_applies_together_in_lane_order_before_its_reads():
    bsp = BSP(2)
    assert bsp.push(1, "b") + bsp.clock(1) + bsp.read(1, "early") + bsp.push(0, "a") == []
    assert bsp.read(0, "now") == [Proceed("now")]
    assert bsp.clock(0) == [Apply(["a", "b"]), Proceed("early")]


@pytest.mark.parametrize("seed", range(50))
def test_a_read_sees_exactly_the_clocks_before_it(seed):
    random, lanes = np.random.default_rng(seed), 4
    lengths = random.integers(0, 7, lanes)
    scripts = [
        [(event, clock) for clock in range(length) for event in ("read", "push", "clock")]
        + [("finish", length)]
        for length in lengths
    ]
    pushes = sorted((clock, lane) for lane in range(lanes) for clock in range(lengths[lane]))
    bsp, applied, reads = BSP(lanes), [], 0
    while any(scripts):
        lane = random.choice([lane for lane in range(lanes) if scripts[lane]])
        event, clock = scripts[lane].pop(0)
        arguments = {"read": [clock], "push": [(clock, lane)]}.get(event, [])
        for instruction in getattr(bsp, event)(lane, *arguments):
            if isinstance(instruction, Apply):
                applied += instruction.updates
            else:
                assert applied == [push for push in pushes if push[0] < instruction.read]
                reads += 1
    assert (applied, reads) == (pushes, lengths.sum())
