"""The data of KMeans, ALS and LDA, checked and described for a job."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from aangel.algos import labels
from aangel.algos.als.options import AlsOptions
from aangel.algos.kmeans.options import GIVEN, SEEDINGS, KMeansOptions
from aangel.algos.lda.options import LdaOptions
from aangel.algos.lda.stop_words import ENGLISH
from aangel.api.inputs import Given, Prepared, checked_weights, intake_after
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.places import first_bytes, place_of
from aangel.data.batches import Feed, Wanted
from aangel.data.files import find_files
from aangel.data.matrix import as_matrix, is_sparse, narrowed
from aangel.data.options import DataOptions
from aangel.data.picking import joined
from aangel.data.ratings import open_ratings, rating_schema
from aangel.data.reader import Reader
from aangel.data.rows import Rows
from aangel.data.schema import LABEL, Schema
from aangel.data.sources import as_paths, is_elsewhere
from aangel.data.streams import Stream
from aangel.data.text import Text
from aangel.launch.inputs import Input
from aangel.launch.intake import Intake, height_of


def _refuse_roles(options: DataOptions, given: Given, algorithm: str, *also: str) -> None:
    for name in ("label", "weight", "ignore", "categorical", "cross", *also):
        if getattr(options, name):
            raise InputError(f"{algorithm} is not trained with --{name}")
    if given.weights is not None:
        raise InputError(f"{algorithm} takes no sample_weight")


def _of_matrix(matrix: Any) -> Input:
    if not matrix.shape[0]:
        raise InputError("the matrix has no rows")
    return Input.of_matrix(matrix, np.full(matrix.shape[0], np.nan))


def _of_source(source: Any, schema: Schema | None) -> Input:
    """A reader, a frame with its schema, or a matrix."""
    if isinstance(source, Reader):
        return Input.of_files(source, schema)
    return Input.of_frame(source, schema) if schema else _of_matrix(source)


def points(options: KMeansOptions, given: Given) -> Prepared:
    initial, features = given.initial, given.features
    reading = dataclasses.replace(options, derive="never")
    intake = intake_after(initial, reading, labelled=False, label_first=options.format == "dense")
    in_memory = not is_elsewhere(features)
    if not in_memory and given.weights is not None:
        raise InputError("this data brings its own weights; give --weight, not sample_weight")
    weights, unit = checked_weights(given.weights, height_of(features) if in_memory else 0)
    named = {"train": intake.add("train", features, None, weights)}
    facts, arrays = given.recalled()
    if not initial and not (isinstance(options.init, str) and options.init in SEEDINGS):
        arrays = _cells_of(options.init, intake, options.n_clusters)
    chosen = options.as_dict() | ({"init": GIVEN} if arrays else {})
    arguments = {"options": chosen, "weight_unit": unit, "in_memory": in_memory, **intake.facts()}
    return Prepared(named, arguments, facts, arrays)


def _cells_of(centres: Any, intake: Intake, count: int) -> list[Array]:
    if intake.schema and not intake.schema.is_plain:
        raise InputError(
            "centres can be given only for features that are all numbers; see --init-model"
        )
    schema = intake.schema if as_paths(centres) else None
    feed = Feed(schema, intake.width, intake.width or 0, intake.form, count)
    try:
        batches = feed.map(lambda rows: joined([rows.without_zeros()]), centres, Wanted())
        rows: Rows = joined([batch.result for batch in batches])
    except InputError as error:
        raise InputError(f"init must be {', '.join(SEEDINGS)} or centres: {error}") from None
    values = narrowed(rows.values) if len(rows.values) else np.ones(len(rows.ids), np.float32)
    if rows.height != count or np.isnan(values).any():
        raise InputError(
            f"init must have n_clusters ({count}) rows with no value missing; got {rows.height}"
        )
    return [
        np.arange(count, dtype=np.int32).repeat(np.diff(rows.starts)),
        rows.ids.astype(np.uint64),
        values,
    ]


def ratings(options: AlsOptions, given: Given) -> Prepared:
    _refuse_roles(options, given, "als", "id")
    data, initial, schema, shape = given.features, given.initial, None, None
    columns: list[str | None] = [None] * 3
    order = [0, 1]
    if is_sparse(data):
        if given.labels is not None:
            raise InputError("a sparse matrix has its own values; give no y")
        train, shape = _of_matrix(as_matrix(data)), list(data.shape)
    else:
        names = [options.user, options.item, options.value]
        source = open_ratings(data, options, names, training=True)
        if given.labels is not None:
            if isinstance(source, Reader) or np.shape(given.labels) != (source.height,):
                raise InputError("y must have a value for each pair in memory")
            source, names[2] = source.with_column(
                "value", labels.as_array(given.labels), first=False
            )
        schema, order = rating_schema(source, names)
        columns[:2] = [schema.features[place].name for place in order]
        columns[2] = next((column.name for column in schema.having(LABEL)), None)
        if given.labels is not None:
            columns[2] = labels.name_of(given.labels)
        train = _of_source(source, schema)
    arguments = {"columns": columns, "shape": shape, "order": order}
    facts, _ = given.recalled()
    arrays = initial.keyed_rows(schema, order) if initial else []
    return Prepared({"train": train}, arguments, facts, arrays)


def documents(options: LdaOptions, given: Given) -> Prepared:
    from aangel.data.documents import Shape, open_documents
    from aangel.data.words import word_keys

    _refuse_roles(options, given, "lda")
    if _name_files(given.features):
        raise InputError(
            "a list of strings is documents, but these name files; give each as a pathlib.Path"
        )
    known = Shape(columns=given.initial and given.initial.columns)
    source, schema, columns = found = open_documents(given.features, options, options.text, known)
    for name in options.id or ():
        source.layout([name])[0].header().place(name, "for --id")
    train, form = _of_source(source, schema), getattr(source, "form", None)
    width = None if schema or isinstance(source, Reader) else source.shape[1]
    train.described["words in"] = found.column
    facts, arrays = given.recalled()
    if facts and facts["text"] != bool(found.column):
        raise InputError(
            "the initial model and the documents must both be of text, or both of counts"
        )
    if given.initial and width:
        width = given.initial.width and max(width, given.initial.width)
    names = None if found.column else _vocabulary(options.vocabulary, source, form) or columns
    usual = "english" if found.column else "none"
    stopped = _stop_words(usual if options.stop_words is None else options.stop_words)
    if len(stopped) and not found.column:
        if not names:
            raise InputError("stop words need text, or counts with their --vocabulary")
        stopped = np.flatnonzero(np.isin(word_keys(names), stopped)).astype(np.uint64)
    arguments = {
        "width": width,
        "format": form,
        "text": bool(found.column),
        "stopped": stopped,
        "columns": columns or known.columns,
        "named": len(names or ()),
        "ids": list(options.id or ()),
    }
    return Prepared({"train": train}, arguments, facts, arrays, for_model={"names": names})


def _stop_words(given: Any) -> Array:
    from aangel.data.words import words_of

    if given in ("english", "none"):
        given = [ENGLISH] if given == "english" else []
    elif isinstance(given, str):
        try:
            given = _lines(given)
        except InputError as error:
            raise InputError(
                f"stop_words must be english, none, a file or a list; {error}"
            ) from None
    return words_of(given).ids if given else np.empty(0, np.uint64)


def _name_files(texts: Any) -> bool:
    """`Paths` is a list too, but of strings that are meant to."""
    if type(texts) not in (list, tuple) or not texts:
        return False
    return all(isinstance(each, str) and os.path.isfile(each) for each in texts)  # noqa: PTH113


def _lines(path: str) -> list[str]:
    stream = Stream(Text(find_files([path])), 0, "utf-8-sig")
    text = b"".join(stream.chunks(1 << 20)).decode()
    return [line.strip() for line in text.removesuffix("\n").split("\n")]


def _vocabulary(path: str | None, source: Any, form: str | None) -> list[str] | None:
    """By id. Docword's ids start at 1, and all others at 0."""
    if form == "docword" and not path:
        folder, _, name = source.text.files[0].path.rpartition("/")
        beside = f"{folder}/{name.replace('docword', 'vocab')}"
        guesses = (beside, beside.removesuffix(Path(name).suffix)) if "docword" in name else ()
        path = next((each for each in guesses if first_bytes(place_of(each), 1)), None)
    if not path:
        return None
    return ["", *_lines(path)] if form == "docword" else _lines(path)
