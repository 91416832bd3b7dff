"""The parts of a date, as nodes of an ONNX graph."""

import numpy as np

from aangel.exports.onnx_graph import Graph

_NO_TIME = np.iinfo(np.int64).min
_HOUR_S, _DAY_S, _DAYS_IN_400_YEARS = 3600, 86_400, 146_097


def date_part(graph: Graph, seconds: str, part: str) -> str:
    """In float32, from seconds since 1970. The calendar repeats every 400 years."""
    in_cycle = graph("Mod", seconds, _DAYS_IN_400_YEARS * _DAY_S)
    days = graph("Div", in_cycle, _DAY_S)
    if part == "hour":
        value = graph("Div", graph("Mod", in_cycle, _DAY_S), _HOUR_S)
    elif part == "weekday":
        value = graph("Mod", graph("Add", days, 3), 7)  # 1970 began on a Thursday.
    else:
        dates = np.arange(_DAYS_IN_400_YEARS).astype("datetime64[D]")
        months = dates.astype("datetime64[M]")
        table = months.astype(int) % 12 if part == "month" else (dates - months).astype(int)
        value = graph("Gather", (table + 1).astype(np.uint8), days)
    is_missing = graph("Equal", seconds, _NO_TIME)
    return graph("Where", is_missing, np.float32(np.nan), graph.cast(value, np.float32))
