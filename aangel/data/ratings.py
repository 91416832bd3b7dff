"""Tables of a user, an item and perhaps a value."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from aangel.base.errors import InputError
from aangel.data.guess import Tables
from aangel.data.headers import holds_values
from aangel.data.options import ReadingOptions
from aangel.data.roles import NO_COLUMN, ROW_NUMBERS
from aangel.data.schema import (
    CATEGORY,
    FEATURE,
    IGNORED,
    LABEL,
    NUMBER,
    Column,
    Schema,
    listed,
    plain_name,
)
from aangel.data.selection import Layout
from aangel.data.sources import as_paths, is_frame, is_mappings, open_files

_FLAGS = ("--user", "--item", "--value")
_MOST_UNNAMED_COLUMNS = 8
_ROLES_AND_KINDS = ((FEATURE, CATEGORY), (FEATURE, CATEGORY), (LABEL, NUMBER))
_USUAL_NAME = re.compile(r"(user|item|customer|product|movie|book|song|u|i)(s|id|name)?|id|name")


def is_listed(data: Any) -> bool:
    """Whether it is an array or a list of tuples."""
    return not (as_paths(data) or is_frame(data) or is_mappings(data))


def open_ratings(
    data: Any, options: ReadingOptions, names: Sequence[str | None], training: bool = False
) -> Any:
    """A reader or a frame. `names` are those that its columns may have."""
    if paths := as_paths(data):
        reader = open_files(paths, options, "dense")
        if not reader.has_columns:
            raise InputError(
                f"{reader.text} is {reader.form}; ratings need columns of users and items"
            )
        known = [name for name in names if name and name != NO_COLUMN]
        if reader.form != "parquet" and not options.header:
            if _is_data(reader.layout(known)[0], known, training):
                reader.options = dataclasses.replace(reader.options, header="no")
        return reader
    from aangel.data.frames import Frame

    levels = getattr(getattr(data, "index", None), "names", ())
    index = [
        str(name)
        for name in levels
        if name is not None and name not in getattr(data, "columns", ())
    ]
    if index:
        data = data.reset_index([name for name in levels if str(name) in index])
    frame = Frame.of_any(data, None, options, "the data")
    frame.index = frame.index or index
    if training and is_listed(data) and frame.table.num_columns > len(_FLAGS) and not any(names):
        raise InputError(
            f"expected rows of a user, an item and perhaps a value; got {frame.table.num_columns} "
            "columns. A matrix with a row for each user must be sparse"
        )
    return frame


def _is_data(layout: Layout, known: Sequence[str], training: bool) -> bool:
    """Whether what looks like a header is the first row. Ids are often words, as names are."""
    if not layout.names:
        return False
    names = {*map(plain_name, layout.names)}
    if any(map(_USUAL_NAME.fullmatch, names)) or names & {*map(plain_name, known)}:
        return False
    if holds_values(layout.names):
        return True
    if layout.may_be_data and training:
        raise InputError(
            f"{layout.where}: is {listed(layout.names)} a header? Give --header yes or no"
        )
    return layout.may_be_data


def _in_order(names: Sequence[str], index: Sequence[str]) -> list[int]:
    """The places of the columns that have names. A pandas index comes first, as it prints."""
    places = (at for at, name in enumerate(names) if not ROW_NUMBERS.fullmatch(name))
    return sorted(places, key=lambda at: names[at] not in index)


def _refuse_doubtful(layout: Layout, names: Sequence[str]) -> None:
    """An index may be the users or mere row numbers, and a wide table may be a matrix."""
    others = [name for name in names if name not in layout.index_names]
    firsts = [_USUAL_NAME.fullmatch(plain_name(name)) for name in names[:2]]
    if all(found and found[1] for found in firsts):  # A bare "id" may well number the rows.
        return
    if 1 < len(others) < len(names) or len(names) > _MOST_UNNAMED_COLUMNS:
        raise InputError(
            f"{layout.where}: which of {listed(names)} have the users and the items? Give --user "
            "and --item. A matrix with a row for each user must be sparse, or be stacked into pairs"
        )


def rating_schema(
    source: Tables, given: Sequence[str | None], usual: Sequence[str | None] = ()
) -> tuple[Schema, list[int]]:
    """The schema, and the places of the user and the item among its categories.

    `given` has any names of the user, item and value columns, as far as those are wanted. The
    others have the `usual` names if the table has such a user and item, and else come in order.
    So does a value whose usual name is empty.
    """
    names = [name for name in (*given, *usual) if name and name != NO_COLUMN]
    layout = source.layout(names)[0]
    header = layout.header()
    order = _in_order(header.names, layout.index_names)
    if usual and all(name and header.find(name) is not None for name in usual[:2]):
        given = [
            name if name == "" or (name and header.find(name) is not None) else NO_COLUMN
            for name in usual
        ]
    elif not usual and not all(given[:2]):
        _refuse_doubtful(layout, [header.names[at] for at in order])
    named = [
        header.place(name, f"for {flag}") if name and name != NO_COLUMN else None
        for name, flag in zip(given, _FLAGS, strict=False)
    ]
    free = (at for at in order if at not in named)
    places = [place if name else next(free, None) for name, place in zip(given, named, strict=True)]
    used = [place for place in places if place is not None]
    if None in places[:2] or len(set(used)) < len(used):
        raise InputError(
            f"{layout.where} needs a column each for users and items, but has "
            f"{listed(header.names)}; see --delimiter, --user and --item"
        )
    if len(used) > 1:
        for other, name, place in zip(("item", "user"), given, used, strict=False):
            if not name and plain_name(header.names[place]) in (other, f"{other}id"):
                raise InputError(
                    f"{layout.where}: users come first and items second, but its columns are "
                    f"{listed(header.names)}; give --user and --item"
                )
    columns = [Column(name, IGNORED) for name in header.names]
    for place, (role, kind) in zip(used, _ROLES_AND_KINDS, strict=False):
        columns[place] = Column(header.names[place], role, kind, fixed=True)
    aliases = {
        header.names[place]: role for place, role in zip(used, ("user", "item"), strict=False)
    }
    schema = Schema(tuple(columns), headless=layout.names is None, aliases=aliases)
    return schema, [sorted(used[:2]).index(at) for at in used[:2]]
