"""One tree as indented text, in the user's own names."""

from collections.abc import Callable, Iterator

import numpy as np

from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.features import Features
from aangel.base.arrays import Array

_BRIEF_DEPTH = 6


def tree_lines(
    trees: Ensemble,
    tree: int,
    whole: bool,
    features: Features,
    spell: Callable[[Array], list[str]],
    leaf_text: Callable[[Array], str],
) -> Iterator[str]:
    category_ends = trees.category_counts.cumsum()

    def conditions(node: int) -> list[str]:
        name = features.name_of(int(trees.ids[trees.features[node]]))
        name = f"feature {name}" if name.isdigit() else name
        if count := trees.category_counts[node]:
            cells = ", ".join(
                sorted(spell(trees.categories[category_ends[node] - count : category_ends[node]]))
            )
            return [f"{name} in {{{cells}}}", f"{name} not in {{{cells}}}"]
        if np.isposinf(threshold := trees.thresholds[node]):
            return [f"{name} is present", f"{name} is missing"]
        sides = [f"{name} <= {threshold!s}", f"{name} > {threshold!s}"]
        sides[int(not trees.missing_left[node])] += " or missing"
        return sides

    pending = [(int(trees.roots[tree]), 0, "all rows")]
    while pending:
        node, depth, condition = pending.pop()
        line, left = "  " * depth + condition, int(trees.lefts[node])
        if not left:
            yield f"{line}: {leaf_text(trees.values[node])}"
        elif depth == _BRIEF_DEPTH and not whole:
            yield f"{line}: ... (--tree {tree} prints it whole)"
        else:
            yield line
            pending += [(left + side, depth + 1, conditions(node)[side]) for side in (1, 0)]
