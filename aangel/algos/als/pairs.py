"""Pairs of a user and an item, from any input, as places among a model's ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.als.ids import Ids
from aangel.algos.als.objective import ITEMS, USERS
from aangel.algos.labels import as_numbers
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.batches import Feed, Scored, Wanted
from aangel.data.guess import Tables
from aangel.data.matrix import is_sparse
from aangel.data.options import ReadingOptions
from aangel.data.ratings import is_listed, open_ratings, rating_schema
from aangel.data.schema import LABEL, NUMBER, Schema


class Pairs(NamedTuple):
    users: Array
    items: Array
    values: Array
    """NaN where there is none."""
    ids: Mapping[str, list[str]] = {}


def read_pairs(
    data: Any,
    options: ReadingOptions,
    columns: Sequence[str | None],
    ids: Sequence[Ids],
    valued: bool,
) -> Iterable[Pairs]:
    """`columns` has the names that training knew."""
    if is_sparse(data):
        if data.ndim != 2:
            raise InputError(f"a sparse matrix needs a row for each user; got shape {data.shape}")
        cells = data.tocoo(copy=valued)
        if valued:
            cells.sum_duplicates()  # As in training.
        return [
            Pairs(
                ids[USERS].places(cells.row), ids[ITEMS].places(cells.col), cells.data.astype(float)
            )
        ]
    if is_listed(data):
        table = data if isinstance(data, np.ndarray) else np.array(data, object)
        if table.ndim != 2 or table.shape[1] < 2:
            raise InputError(f"expected pairs of a user and an item; got shape {table.shape}")
        values = (
            as_numbers(table[:, 2], "the values")
            if valued and table.shape[1] > 2
            else np.full(len(table), np.nan)
        )
        return [Pairs(ids[USERS].places(table[:, 0]), ids[ITEMS].places(table[:, 1]), values)]
    return _of_table(data, options, columns[: 2 + valued], ids)


def _of_table(
    data: Any, options: ReadingOptions, columns: Sequence[str | None], ids: Sequence[Ids]
) -> Iterator[Pairs]:
    source = open_ratings(data, options, columns)
    schema, order = rating_schema(source, [None] * len(columns), columns)
    known = [each.keys(schema, place) for each, place in zip(ids, order, strict=True)]
    wanted = Wanted(options, NUMBER if schema.having(LABEL) else None, ids=True)
    for keys, values, carried in _keys_of(source, schema, wanted):
        users, items = (
            own.find(keys[place::2].copy()).clip(max=len(own)).astype(np.intp)
            for own, place in zip(known, order, strict=True)
        )
        yield Pairs(users, items, values, carried)


def _keys_of(source: Tables, schema: Schema, wanted: Wanted) -> Iterator[Scored[Array]]:
    feed = Feed(schema, width=None, span=0, form=None, raw_rows=1)
    return feed.map_tables(lambda rows: rows.ids, source, wanted)


def read_users(
    data: Any, options: ReadingOptions, columns: Sequence[str | None], ids: Ids
) -> Iterator[tuple[Array, Array]]:
    """Each as it is written, and its place."""
    source = open_ratings(data, options, columns[:1])
    schema, _ = rating_schema(source, [None], columns[:1])
    known, name = ids.keys(schema, 0), schema.features[0].name
    wanted = Wanted(ReadingOptions(id=[name]), ids=True)
    for keys, _, carried in _keys_of(source, schema, wanted):
        yield np.array(carried[name], object), known.find(keys).clip(max=len(known)).astype(np.intp)
