"""A guess at a table's kinds from its first rows, which saves most jobs a second reading."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from aangel.base.errors import InputError
from aangel.data import cell_classes as cells
from aangel.data.converter import Converter
from aangel.data.kinds import judged
from aangel.data.options import ReadingOptions
from aangel.data.roles import USUAL_LABELS, of_matrix
from aangel.data.schema import FEATURE, NUMBER, VECTOR, Header, Schema, listed
from aangel.data.selection import Layout, Selection
from aangel.data.sources import is_spread
from aangel.data.table import Table


class Tables(Protocol):
    """Files with columns, or a frame."""

    def layout(self, names: Sequence[str]) -> tuple[Layout, dict[str, Any]]: ...
    def sample(self, selection: Selection) -> Table | None: ...
    def pieces(self, selection: Selection) -> Iterator[Any]: ...


def with_declared(schema: Schema, types: dict[str, Any]) -> Schema:
    """With the kinds that these Arrow types settle."""
    if not types:
        return schema
    from aangel.data.arrow import declared_kind

    header, kinds = Header(list(types), "the data"), [*map(declared_kind, types.values())]

    def declared(name: str) -> str | None:
        return None if (place := header.find(name)) is None else kinds[place]

    return schema.with_columns(
        column._replace(kind=kind, fixed=True)
        if column.role == FEATURE and not column.fixed and (kind := declared(column.name))
        else column
        for column in schema.columns
    )


def guessed(schema: Schema, source: Tables) -> Schema:
    selection = Selection(schema, labelled=True, training=True)
    if is_spread(source):
        return _by_types(schema, selection, source)
    if (table := source.sample(selection)) is None:
        return schema
    evidence = Converter(selection, learns=True).convert(table).evidence
    assert evidence
    counts, order = evidence.classes.sum(axis=0), table.notation.known.get("date_order")
    if not order and bool(counts[cells.DAY_FIRST]) != bool(counts[cells.MONTH_FIRST]):
        order = "dmy" if counts[cells.DAY_FIRST] else "mdy"
    notation = {**schema.notation, **({"date_order": order} if order else {})}
    return dataclasses.replace(judged(schema, evidence, fixed=False), notation=notation)


def _by_types(schema: Schema, selection: Selection, source: Tables) -> Schema:
    from aangel.data.arrow import likely_kind

    layout, types = source.layout(())
    kinds = {
        name: likely_kind(types[layout.header().names[at]])
        for name, at in selection.places(layout).items()
    }
    return schema.with_columns(
        column if column.fixed else column._replace(kind=kinds.get(column.name, column.kind))
        for column in schema.columns
    )


def label_names(options: ReadingOptions) -> Sequence[str]:
    """Names that show which row is the header."""
    return [options.label] if options.label else USUAL_LABELS


def positional(
    source: Tables, options: ReadingOptions, width: int, exact: bool, labelled: bool
) -> Schema:
    """Of a table that stands for a matrix. Without `exact`, its `width` is only likely."""
    layout, types = source.layout(label_names(options))
    schema = with_declared(of_matrix(layout, options, width, labelled), types)
    names = [column.name for column in schema.features]
    if [column.kind for column in schema.features] == [VECTOR]:
        return schema
    if exact and len(names) != width:
        raise InputError(
            f"the model has {width:,} columns without names; {layout.where} has "
            f"{len(names):,} beside any --label and --id: {listed(names)}"
        )
    return schema.with_columns(
        column._replace(kind=NUMBER, fixed=True) if column.role == FEATURE else column
        for column in schema.columns
    )
