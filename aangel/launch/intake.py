"""Makes a job's inputs from users' data in any form, so that they share one schema."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from aangel.base.arrays import F64
from aangel.base.errors import InputError
from aangel.data import guess, roles
from aangel.data.matrix import as_matrix, is_sparse
from aangel.data.options import DataOptions
from aangel.data.rows import NO_WEIGHTS
from aangel.data.schema import NUMBER, Schema
from aangel.data.selection import Selection, refuse_bare
from aangel.data.sources import (
    as_paths,
    holds_text,
    is_frame,
    is_mappings,
    is_spread,
    open_files,
    uncollected,
)
from aangel.launch.inputs import Input, as_pair

if TYPE_CHECKING:
    from aangel.data.frames import Frame


@dataclasses.dataclass
class Intake:
    """An initial model gives `has_ids` to `form`. The training data then updates them."""

    options: DataOptions
    labelled: bool = True
    numeric_label: bool = False
    has_ids: bool = False
    """Whether features are known by number, so that a table can only stand for a matrix."""
    schema: Schema | None = None
    width: int | None = None
    form: str | None = None
    label_name: str = "label"
    """What labels that are given beside a table are called."""
    raw: bool = False
    """Whether features may be infinite."""
    label_first: bool = True
    """Whether a table without a header starts with a label."""

    def facts(self) -> dict[str, Any]:
        """What a model records of the training data's form."""
        return {
            "width": self.width,
            "format": self.form,
            "schema": self.schema and self.schema.stored(),
        }

    def add(
        self, name: str, data: Any, labels: F64 | None = None, weights: F64 = NO_WEIGHTS
    ) -> Input:
        """Add "train" first. `labels` and `weights` are for data in memory."""
        if paths := as_paths(data):
            return self._files(name, paths)
        if not self._is_table(data):
            return self._matrix(name, as_matrix(data), labels, weights)
        from aangel.data.frames import Frame

        frame = Frame.of_any(data, self.schema, self.options, f"the {name} data")
        return self._frame(name, frame, labels, weights)

    def _is_table(self, data: Any) -> bool:
        """An array is one too, if it has text or its columns have roles or kinds."""
        if is_frame(data) or is_mappings(data):
            return True
        if is_sparse(data):
            return False
        if self.schema:
            return not self.schema.is_plain
        options = self.options
        by_columns = options.categorical or options.cross or options.ignore or options.id
        return not self.has_ids and bool(by_columns or holds_text(data))

    def _files(self, name: str, paths: list[Any]) -> Input:
        reader = open_files(paths, self.options, self.form)
        if name == "train":
            self.form = reader.form if reader.form != "csv" else "dense"
        if reader.has_columns:
            follows = name != "train" and self.schema is not None
            schema = self._schema_of(name, reader, self.options, self.numeric_label)
            return Input.of_files(reader, schema, follows)
        self._take_ids(name, str(reader.text))
        if name == "train":
            self.width = None  # A file may bring any id.
        return Input.of_files(reader)

    def _frame(self, name: str, frame: Frame, labels: F64 | None, weights: F64) -> Input:
        options, follows = self.options, name != "train" and self.schema is not None
        if not frame.height and not is_spread(frame):
            raise InputError(f"{frame.name} has no rows")
        if len(weights):
            if options.weight:
                raise InputError("give sample_weight or weight, not both")
            frame, column = frame.with_column("sample_weight", weights, first=False)
            options = dataclasses.replace(options, weight=column)
        if labels is not None:
            if options.label and name == "train":
                raise InputError("give y or label, not both")
            frame, column = frame.with_column(self.label_name, labels, first=True)
            options = dataclasses.replace(options, label=column)
        schema = self._schema_of(name, frame, options, self.numeric_label or labels is not None)
        return Input.of_frame(frame, schema, follows)

    def _matrix(self, name: str, matrix: Any, labels: F64 | None, weights: F64) -> Input:
        rows, width = matrix.shape
        if labels is None and self.labelled:
            raise InputError(
                "valid must be paths, a table or (X, y)" if name == "valid" else "y is missing"
            )
        if not rows:
            raise InputError(f"the {name} matrix has no rows")
        if name != "train" and self.width not in (None, width):
            raise InputError(f"the training data has {self.width} columns, but {name} has {width}")
        if name == "train":
            if self.width and width < self.width:
                raise InputError(f"the initial model has {self.width} columns; got only {width}")
            if self.schema and self.schema.is_plain and self.width not in (None, width):
                self.schema = None  # The new columns have no names.
            takes_any_id = not self.width and (self.has_ids or self.schema)
            self.width = None if takes_any_id else width
        self._take_ids(name, "a matrix")
        labels = np.full(rows, np.nan) if labels is None else labels
        return Input.of_matrix(matrix, labels, weights, infinite=self.raw)

    def _take_ids(self, name: str, what: str) -> None:
        refuse_bare(self.schema, what, self.options if name == "train" else None)
        self.has_ids = self.has_ids or not self.schema

    def _schema_of(
        self, name: str, source: guess.Tables, options: DataOptions, numeric: bool
    ) -> Schema:
        kind, training, known = NUMBER if numeric else None, name == "train", self.schema
        if known and not training:
            schema = known.with_label(options.label, kind)
            selection = Selection(schema, labelled=True, training=True)
            selection.places(source.layout(selection.names)[0])  # Refused now, not after reading.
            return schema
        if self.has_ids:
            given = options if training else dataclasses.replace(options, weight=None)
            exact = self.width is not None and not training
            schema = guess.positional(source, given, self.width or 0, exact, self.labelled)
            schema = schema.with_label(None, kind, weighted=True)
        else:
            names = Selection(known, labelled=True).names if known else guess.label_names(options)
            layout, types = source.layout(names)
            if known and layout.names is None:  # Refused if its label could be in two places.
                Selection(known, labelled=True).places(layout)
            if known:
                schema = roles.extended(known, layout, options, numeric)
            else:
                schema = roles.drafted(layout, options, self.labelled, numeric, self.label_first)
            schema = guess.with_declared(schema, types)
        schema = guess.guessed(dataclasses.replace(schema, infinite=self.raw), source)
        if training:
            self.schema, self.has_ids = schema, False
            self.width = schema.width
        return schema


def program_inputs(named: dict[str, Any], options: DataOptions) -> dict[str, Input]:
    """For a user's program. Each is paths, a table or a matrix, perhaps with numeric labels."""
    intake, inputs = Intake(options, labelled=False), {}
    for name, data in named.items():
        features, labels = as_pair(data)
        if labels is not None:
            labels, rows = np.asarray(labels), height_of(features)
            if labels.shape != (rows,) or labels.dtype.kind not in "biuf":
                came = f"{rows} rows and labels of {labels.dtype} {labels.shape}"
                raise InputError(
                    f"data needs rows, and one number for each as its label; got {came}"
                )
            labels = labels.astype(np.float64)
        if data is not None:
            inputs[name] = intake.add(name, features, labels)
    return inputs


def height_of(features: Any) -> int:
    if is_frame(features) or isinstance(features, list | tuple):
        if not hasattr(features, "__len__"):
            raise uncollected(features)
        return len(features)
    return int(next(iter(np.shape(features)), 0))
