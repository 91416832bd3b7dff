"""A first schema, from a table's header and the user's options. Kinds are found later."""

import dataclasses
import re

from aangel.base.errors import InputError
from aangel.data.dates import PARTS
from aangel.data.options import DataOptions, ReadingOptions
from aangel.data.schema import (
    CATEGORY,
    CROSS,
    DATE,
    EMPTY,
    FEATURE,
    ID,
    IGNORED,
    LABEL,
    NUMBER,
    VECTOR,
    VERBATIM_LABELS,
    WEIGHT,
    Column,
    Header,
    Schema,
    Source,
    Transform,
    listed,
    plain_name,
)
from aangel.data.selection import Layout

NO_COLUMN = "none"
USUAL_LABELS = ("label", "target")
ROW_NUMBERS = re.compile(r"\s*|Unnamed: 0|__index_level_\d+__")
"""The names that a pandas index gets when it is saved."""


def unknown_columns(layout: Layout, schema: Schema) -> list[str]:
    """Those of a file that the schema has no place for, but for row numbers."""
    known = {plain_name(column.name) for column in schema.columns}
    names = [*(() if schema.headless else layout.names or ()), *layout.partition]
    return [name for name in names if plain_name(name) not in known and not _is_index(layout, name)]


def _is_index(layout: Layout, name: str) -> bool:
    return bool(ROW_NUMBERS.fullmatch(name)) or name in layout.index_names


def label_place(
    layout: Layout, options: ReadingOptions, needed: bool, first: bool = True
) -> int | None:
    """`first` says whether a table without a header has one, in its first column."""
    header = layout.header()
    if options.label == NO_COLUMN and not needed:
        return None
    if options.label:
        return header.place(options.label, "for --label")
    usual = [place for name in USUAL_LABELS if (place := header.find(name)) is not None]
    if len(usual) == 1:
        return usual[0]
    if layout.names is None and first:
        return 0
    if needed:
        raise InputError(
            f"{layout.where}: which column has the labels? Give --label (label=...) with one of "
            + listed(header.names)
        )
    return None


def drafted(
    layout: Layout,
    options: DataOptions,
    labelled: bool,
    numeric_label: bool,
    label_first: bool = True,
) -> Schema:
    """Without `labelled`, a table may have no label."""
    header = layout.header()
    roles = _roles(layout, options, label_place(layout, options, labelled, label_first))
    columns = [Column(name, role) for name, role in zip(header.names, roles, strict=True)]
    for place, column in enumerate(columns):
        if column.role != IGNORED:
            header.find(column.name)  # Refuses a repeated name.
        if column.role == WEIGHT or (column.role == LABEL and numeric_label):
            columns[place] = column._replace(kind=NUMBER, fixed=True)
    for name in options.categorical or ():
        place = header.place(name, "for --categorical")
        if not columns[place].fixed:
            columns[place] = columns[place]._replace(kind=CATEGORY, fixed=True)
    crosses = [_cross(cross, header, columns) for cross in options.cross or ()]
    if FEATURE not in roles and not crosses:
        raise InputError(f"{layout.where} has no feature beside {listed(header.names)}")
    new = tuple(column.name for column in columns if column.role == FEATURE)
    notation = {name: given for name in ("decimal", "date_order") if (given := vars(options)[name])}
    if any(column.role == LABEL and column.kind == CATEGORY for column in columns):
        notation[VERBATIM_LABELS] = "yes"
    transforms = tuple(dict.fromkeys(crosses))
    return Schema(
        tuple(columns),
        transforms,
        headless=layout.names is None,
        notation=notation,
        derive=options.derive,
        new=new,
    )


def _roles(layout: Layout, options: ReadingOptions, label: int | None) -> list[str]:
    header, chosen = layout.header(), {} if label is None else {label: LABEL}
    weight, ignore = vars(options).get("weight"), vars(options).get("ignore")
    named = (("--weight", WEIGHT, weight and [weight]), ("--id", ID, options.id))
    for flag, role, names in (*named, ("--ignore", IGNORED, ignore)):
        for name in names or ():
            place = header.place(name, f"for {flag}")
            if chosen.setdefault(place, role) != role:
                raise InputError(f"{flag} names {name!r}, which is the {chosen[place]} column")
    return [
        chosen.get(place, IGNORED if _is_index(layout, name) else FEATURE)
        for place, name in enumerate(header.names)
    ]


def _cross(cross: str, header: Header, columns: list[Column]) -> Transform:
    """Fixes the kind of a column whose date it takes a part of."""
    sources: list[Source] = []
    for name in cross.split(":"):
        whole, _, part = name.rpartition(".")
        if header.find(name) is not None or part not in PARTS:
            whole, part = name, ""
        place = header.place(whole, "for --cross")
        column = columns[place]
        if column.role in (LABEL, WEIGHT) or (
            part and (column.role != FEATURE or column.kind == CATEGORY)
        ):
            raise InputError(f"--cross {cross} cannot use {name!r}, given what that column is for")
        if part:
            columns[place] = column._replace(kind=DATE, fixed=True)
        sources.append((column.name, part))
    if len(set(sources)) < 2:
        raise InputError(f"--cross needs two columns or more, such as site:device; got {cross!r}")
    return Transform(CROSS, tuple(sources))


def extended(earlier: Schema, layout: Layout, options: DataOptions, numeric_label: bool) -> Schema:
    """For a warm start: an earlier model's columns stay as they are, and new ones follow."""
    label = options.label or next((column.name for column in earlier.having(LABEL)), None)
    by_position = layout.names is None or earlier.headless
    schema = earlier.with_label(label, NUMBER if numeric_label else None, weighted=by_position)
    if by_position:
        return schema
    header = layout.header()
    weights = [each.name for each in earlier.having(WEIGHT) if header.find(each.name) is not None]
    weight = options.weight or next(iter(weights), None)
    fresh = drafted(
        layout, dataclasses.replace(options, label=label, weight=weight), bool(label), numeric_label
    )
    added, columns = dict(enumerate(fresh.columns)), []
    for column in schema.columns:
        place = header.find(column.name)
        again = None if place is None else added.pop(place, None)
        if again and again.role != FEATURE and column.role in (FEATURE, IGNORED):
            if column.role == FEATURE:
                raise InputError(
                    f"the initial model has {column.name!r} as a feature, so it stays one"
                )
            column = again
        was_empty = column.role == FEATURE and column.kind == EMPTY
        columns.append(column._replace(fixed=False) if was_empty else column)
    new = tuple(column.name for column in added.values() if column.role == FEATURE)
    if new and [column.kind for column in earlier.features] == [VECTOR]:
        raise InputError(f"a model of one vector takes no new columns; --ignore {listed(new)}")
    return dataclasses.replace(
        schema,
        columns=(*columns, *added.values()),
        transforms=tuple(dict.fromkeys([*earlier.transforms, *fresh.transforms])),
        notation={**earlier.notation, **fresh.notation},
        derive=options.derive,
        new=new,
    )


def of_matrix(layout: Layout, options: ReadingOptions, width: int, labelled: bool) -> Schema:
    """For a model that was not trained on a table: the features, in order, are ids from 0."""
    label = label_place(layout, options, labelled)
    others = len(layout.header().names) - len(options.id or ())
    if not labelled and not options.label and layout.names is None and others == width:
        label = None
    pairs = zip(layout.header().names, _roles(layout, options, label), strict=True)
    columns = tuple(Column(name, role) for name, role in pairs)
    return Schema(columns, headless=layout.names is None)
