"""Which of a table's columns to read, and where they are in each file."""

from collections.abc import Sequence
from typing import NamedTuple

from aangel.base.errors import InputError
from aangel.data.options import ReadingOptions
from aangel.data.schema import EMPTY, FEATURE, ID, LABEL, WEIGHT, Column, Header, Schema, listed


class Layout(NamedTuple):
    """The columns of one file or frame."""

    where: str
    names: list[str] | None
    """None if it has no header."""
    width: int
    partition: Sequence[str] = ()
    """Further columns, which its folders give."""
    may_be_data: bool = False
    """Whether its names are only words above other words."""
    index_names: Sequence[str] = ()
    """The columns that were a pandas frame's index."""

    def header(self) -> Header:
        own = self.names or [f"column{place + 1}" for place in range(self.width)]
        return Header([*own, *(name for name in self.partition if name not in own)], self.where)


class Selection:
    def __init__(
        self,
        schema: Schema,
        labelled: bool,
        ids: Sequence[str] = (),
        optional_ids: bool = False,
        training: bool = False,
    ) -> None:
        """In `training`, a file without a header has the order of the job's first file."""
        self._training = training
        self.schema, self.labelled, self._optional_ids = schema, labelled, optional_ids
        roles = (LABEL, WEIGHT) if labelled else ()
        used = [column.name for column in schema.columns if column.role in roles]
        used += [each.name for each in schema.features if not (each.fixed and each.kind == EMPTY)]
        used += [name for sources in schema.categories for name, _ in sources]
        self.names, self.ids = list(dict.fromkeys(used)), list(ids)

    def places(self, layout: Layout) -> dict[str, int]:
        """By the schema's names. Partition columns come after the file's own."""
        header, places = self._header(layout), {}
        labels = [column.name for column in self.schema.having(LABEL)]
        for name in self.names:
            purpose = (
                "for the labels (--label names another)" if name in labels else "for the model"
            )
            places[name] = header.place(name, purpose)
        if len(set(places.values())) < len(places):
            twice = [name for name, at in places.items() if [*places.values()].count(at) > 1]
            raise InputError(f"{layout.where} has one column for {listed(twice)}")
        own = header if layout.names is None else layout.header()
        for name in self.ids:
            if not self._optional_ids or own.find(name) is not None:
                places[name] = own.place(name, "for --id")
        return places

    def _header(self, layout: Layout) -> Header:
        if layout.names is not None and not self.schema.headless:
            return layout.header()
        given = Header(layout.partition, layout.where)
        columns = [column for column in self.schema.columns if given.find(column.name) is None]
        without_label = [column for column in columns if column.role != LABEL]
        shapes = [columns, without_label]
        for roles in ((FEATURE, ID), (FEATURE,)):
            shapes.append([column for column in columns if column.role in roles])
        for shape in [columns] if self.labelled else shapes:
            if len(shape) == layout.width:
                order = shape if self._training or self.schema.headless else _placed(shape, layout)
                return Header([*(column.name for column in order), *layout.partition], layout.where)
        raise InputError(
            f"{layout.where} has {layout.width:,} columns, which go by position for want of a "
            f"header; expected {len(columns):,}: {listed([column.name for column in columns])}"
        )


def _placed(columns: list[Column], layout: Layout) -> list[Column]:
    """The order in a file without a header, where a label such as column1 names its own place."""
    label = next((column for column in columns if column.role == LABEL), None)
    if label is None:
        return columns
    place, trained = layout.header().find(label.name), columns.index(label)
    if place is None and trained:
        raise InputError(
            f"{layout.where} has no header, so its label may be first, as is usual, or in column "
            f"{trained + 1}, as in training; add a header, or to predict or evaluate give "
            f"--label column1 or --label column{trained + 1}"
        )
    others = [column for column in columns if column != label]
    others.insert(place or 0, label)
    return others


def refuse_bare(schema: Schema | None, what: str, options: ReadingOptions | None = None) -> None:
    """For input that has ids and no columns."""
    if schema and not schema.is_plain:
        names = listed([column.name for column in schema.features])
        raise InputError(f"{what} has no named columns, but the model needs a table of {names}")
    for name in ("label", "weight", "id", "ignore", "categorical", "cross"):
        if getattr(options, name, None):
            raise InputError(f"--{name} is for tables, but {what} has no named columns")
