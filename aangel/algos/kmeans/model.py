"""Fitted centres. Only their values other than zero are held."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.algorithm import Model, merged_vocabulary, require_sound, wanted_of
from aangel.algos.kmeans.centres import nonzero_cells, table_name
from aangel.algos.kmeans.options import GIVEN
from aangel.algos.kmeans.panels import Nearest, Panel, panel_width
from aangel.algos.kmeans.points import Layout, Points, too_large
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.keymap import KeyMap
from aangel.base.simd import padded
from aangel.data.batches import Feed, Scored, Wanted
from aangel.data.block import without_repeats
from aangel.data.encoding import Encoding
from aangel.data.matrix import narrowed
from aangel.data.rows import NO_WEIGHTS, Rows
from aangel.program import Outcome

_KEPT_PANEL_BYTES, _BATCH_ROWS, _MOST_COLUMNS = 1 << 28, 1 << 13, 1 << 25


class _Prepared(NamedTuple):
    layout: Layout
    centres: Points
    whole: Panel | None
    """None if the features are too many for one panel. They are then numbered for each batch."""
    feed: Feed
    encoding: Encoding | None


class KMeansModel(Model):
    """`features` is a matrix, a data frame, files, or a list with one dict for each row."""

    training_labels: Array | None = None
    """Of rows in memory that have a weight. They are not saved."""

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self.sizes_ = arrays["sizes"]
        """The weight of each cluster's training rows."""
        self._threads = threading.local()
        self.inertia_: float = self.history_[-1]["inertia"]
        self._rows = rows = Rows(arrays["starts"], arrays["ids"], arrays["values"], NO_WEIGHTS)
        require_sound(rows.height == len(self.sizes_) > 0, rows.starts)
        require_sound(len(arrays["means"]) == len(arrays["dense_ids"]))
        require_sound(rows.starts[-1] == len(rows.ids) == len(rows.values))

    @functools.cached_property
    def ids_(self) -> Array:
        """The feature of each column of `cluster_centers_`: a matrix's own, or else those in
        use."""
        plain = not self.schema or self.schema.is_plain
        span = self.width or int(self._rows.ids.max(initial=0)) + 1
        if plain and span <= _MOST_COLUMNS:
            return np.arange(span, dtype=np.uint64)
        return np.unique(self._rows.ids)

    @property
    def feature_names_(self) -> list[str]:
        return self.feature_names(self.ids_)

    @property
    def cluster_centers_(self) -> Array:
        clusters, ids, values = self.cells()
        centres = np.zeros((self._rows.height, len(self.ids_)), np.float32)
        centres[clusters, self.ids_.searchsorted(ids)] = values
        return centres

    def predict(self, features: Any, **reading: Any) -> Array:
        """The number of each row's nearest centre."""
        is_floats = type(features) is np.ndarray and features.dtype.kind == "f"
        if is_floats and features.shape == self._plain_row and not reading:
            own = vars(self._threads)
            if "find" not in own:
                assert self._prepared.whole
                own["find"] = self._prepared.whole.finder(self._prepared.layout.means)
            if (centre := own["find"](narrowed(features, False))) is not None:
                return np.array([centre], np.int32)
        parts = self._map(self._nearest, features, wanted_of(reading))
        return np.concatenate([part.result.centres for part in parts])

    def transform(self, features: Any, **reading: Any) -> Array:
        """The distance from each row to each centre."""

        def measure(points: Points, panels: Iterable[Panel]) -> Array:
            squares = np.hstack([panel.distances(points) for panel in panels])
            return np.asarray(np.sqrt(squares[:, : self._rows.height]))

        return np.concatenate(
            [part.result for part in self._map(measure, features, wanted_of(reading))]
        )

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]:
        rows, inertia = 0, 0.0
        for nearest, _, _ in self._map(self._nearest, features, wanted_of(reading)):
            rows += len(nearest.centres)
            inertia += float(nearest.distances.clip(min=0).sum(dtype=np.float64))
        return {"rows": rows, "inertia": inertia}

    def prediction_columns(self) -> list[str]:
        return ["cluster", "distance"]

    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        for nearest, _, ids in self._map(
            self._nearest, features, wanted_of(reading)._replace(ids=True)
        ):
            yield ids, [nearest.centres, np.sqrt(nearest.distances.clip(min=0))]

    def recall(self) -> tuple[Any, list[Array]]:
        return {"sizes": self.sizes_}, self.cells()

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("n_clusters", self._rows.height) != self._rows.height:
            raise InputError(
                f"the initial model has {self._rows.height} clusters, which cannot change"
            )
        return super().inherited_options(given) | {"init": GIVEN}

    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        for cluster, size in enumerate(self.sizes_.tolist()):
            own = self._rows.between(cluster, cluster + 1)
            order = np.lexsort((own.ids, -np.abs(own.values)))[:top]
            order = order[own.ids[order].argsort()] if len(own.ids) <= top else order
            pairs = zip(self.feature_names(own.ids[order]), own.values[order], strict=True)
            yield from ("", f"cluster {cluster}, of weight {size:,.6g}")
            yield from (f"{value:>14.6g}  {name}" for name, value in pairs)

    def cells(self) -> list[Array]:
        """The cluster, id and value of each that is not 0."""
        clusters = np.arange(self._rows.height, dtype=np.int32).repeat(np.diff(self._rows.starts))
        return [clusters, self._rows.ids, self._rows.values]

    @functools.cached_property
    def _plain_row(self) -> tuple[int, int] | None:
        """The shape of one row of an array, if all its columns are dense features."""
        dense_ids, is_plain = self._arrays["dense_ids"], not self.schema or self.schema.is_plain
        if is_plain and self.width and np.array_equal(dense_ids, np.arange(self.width)):
            return (1, self.width) if self._prepared.whole else None
        return None

    def _new_layout(self) -> Layout:
        return Layout(self._arrays["dense_ids"], self._arrays["means"])

    @functools.cached_property
    def _prepared(self) -> _Prepared:
        layout, panel = self._new_layout(), None
        centres = layout.points(self._rows, learn=True)
        if 4 * padded(centres.height) * len(layout.known) <= _KEPT_PANEL_BYTES:
            panel = Panel(padded(centres.height), len(layout.known))
            panel.hold(0, centres)
        span = int(self._rows.ids.max(initial=0)) + 1
        feed = Feed(self.schema, self.width, span, self.form, _BATCH_ROWS)
        encoding = Encoding(self.schema) if self.schema else None
        return _Prepared(layout, centres, panel, feed, encoding)

    def _map[R](
        self, function: Callable[[Points, Iterable[Panel]], R], features: Any, wanted: Wanted
    ) -> Iterable[Scored[R]]:
        layout, centres, whole, feed, encoding = self._prepared

        def score(rows: Rows) -> R:
            rows = rows._replace(values=narrowed(rows.values), dense=narrowed(rows.dense))
            rows = encoding.encode(rows) if encoding else rows
            rows = without_repeats(rows)
            if whole:
                return function(layout.points(rows, learn=False), [whole])
            points = (own := self._new_layout()).points(rows, learn=True)
            numbers = own.known.find(layout.known.keys)
            room = Panel(panel_width(centres.height, len(own.known)), len(own.known))
            return function(
                points, room.holding_each(centres._replace(columns=numbers[centres.columns]))
            )

        return feed.map(score, features, wanted)

    @staticmethod
    def _nearest(points: Points, panels: Iterable[Panel]) -> Nearest:
        nearest = Nearest(points.height)
        for panel in panels:
            panel.assign(points, nearest)
        if not np.isfinite(nearest.distances).all():
            raise too_large("features")
        return nearest


def _merged(first: int, parts: list[list[Array]]) -> list[Array]:
    """A panel's cells by feature, so that the model is the same on any servers."""
    places, ids, values = map(np.concatenate, zip(*parts, strict=True))
    order = ids.argsort(kind="stable") if len(parts) > 1 else slice(None)
    return [first + places[order], ids[order].astype(np.uint64), values[order]]


async def collect(outcome: Outcome, initial: Model | None) -> KMeansModel:
    result = outcome.results[0]
    arrays = result["arrays"]
    description = result["description"]
    count = len(arrays["sizes"])
    cells = []
    for first in result["firsts"]:
        parts = await outcome.ask(nonzero_cells, [table_name(first)])
        cells.append(await outcome.compute(_merged, first, parts))

    def assemble() -> KMeansModel:
        clusters, ids, values = map(np.concatenate, zip(*cells, strict=True))
        known, means = KeyMap(), arrays["means"]
        known.add(arrays["dense_ids"])
        places, dense = known.find(ids), np.tile(means, (count, 1))
        is_dense = places < len(means)
        dense[clusters[is_dense], places[is_dense]] += values[is_dense]
        owners, columns = dense.nonzero()
        clusters = np.append(owners, clusters[~is_dense]).astype(np.min_scalar_type(count))
        order = clusters.argsort(kind="stable")
        arrays["starts"] = np.append(0, np.bincount(clusters, minlength=count).cumsum())
        arrays["ids"] = np.append(arrays["dense_ids"][columns], ids[~is_dense])[order]
        arrays["values"] = np.append(dense[owners, columns], values[~is_dense])[order]
        if description["schema"]:
            arrays.update(merged_vocabulary(outcome, initial, np.unique(arrays["ids"])))
        model = KMeansModel(description, arrays)
        if result["labels"]:
            numbers, found = map(
                np.concatenate, zip(*(each["labels"] for each in outcome.results), strict=True)
            )
            model.training_labels = found[numbers.argsort(kind="stable")]
        return model

    return await outcome.compute(assemble)
