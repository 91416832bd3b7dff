"""Users' data, checked and described for a job."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aangel.algos import labels
from aangel.algos.algorithm import Model
from aangel.algos.supervised import SupervisedOptions
from aangel.base.arrays import F64, Array
from aangel.base.errors import InputError
from aangel.data.options import DataOptions
from aangel.data.rows import NO_WEIGHTS
from aangel.data.sources import as_paths, is_elsewhere
from aangel.launch.inputs import Input, as_pair
from aangel.launch.intake import Intake, height_of


class Given(NamedTuple):
    features: Any
    labels: Any
    weights: Any
    initial: Any

    def recalled(self) -> tuple[Any, list[Array]]:
        """The initial model's facts and arrays."""
        return self.initial.recall() if self.initial else (None, [])


class Prepared(NamedTuple):
    named: dict[str, Input]
    arguments: dict[str, Any]
    """For the program."""
    facts: Any
    arrays: list[Array]
    """These two are from an initial model."""
    for_model: Mapping[str, Any] = {}


def checked_weights(weights: Any, rows: int) -> tuple[F64, float]:
    """In units of the largest, and that."""
    if weights is None:
        return NO_WEIGHTS, 1.0
    vector = np.full(rows, weights) if np.isscalar(weights) else weights
    numbers = labels.as_numbers(labels.as_vector(vector, rows, "sample_weight"), "sample_weight")
    if not (numbers >= 0).all() or not numbers.any():
        raise InputError("every sample_weight must be at least zero, and some above zero")
    return numbers / numbers.max(), float(numbers.max())


def labelled(options: Any, given: Given, raw: bool, valid: Any, classes: Any) -> Prepared:
    inputs = Inputs(options, raw, given.initial, classes)
    inputs.add("train", given.features, given.labels, given.weights)
    if valid is not None:
        inputs.add("valid", *as_pair(valid), None)
    arguments = {
        "classes": inputs.classes.labels if inputs.classes else None,
        "classifies": inputs.classifies,
        "partial": bool(given.initial) or classes is not None,
        "numbered": inputs.numbered,
        "weight_unit": inputs.weight_unit,
        **inputs.intake.facts(),
    }
    return Prepared(inputs.named, arguments, *given.recalled())


def intake_after(initial: Model | None, options: DataOptions, **settings: Any) -> Intake:
    """One that goes on from the form of the initial model's data."""
    if not initial:
        return Intake(options, **settings)
    return Intake(
        options,
        has_ids=not initial.schema,
        schema=initial.schema,
        width=initial.width,
        form=initial.form,
        **settings,
    )


class Inputs:
    """The training and validation data of one job. An initial model fixes classes and columns."""

    def __init__(
        self, options: SupervisedOptions, raw: bool, initial: Model | None, classes: Any
    ) -> None:
        classifies = options.classifies
        if initial:
            if classifies not in (None, has_classes := "classes" in initial.data):
                raise InputError("the initial model is for another task, which cannot change")
            classifies = has_classes
        self.classifies = classifies
        """None until the labels have been seen."""
        self.named: dict[str, Input] = {}
        self.numbered: list[str] = []
        """The inputs whose labels the lanes get as class numbers."""
        self.weight_unit = 1.0
        options = dataclasses.replace(options, derive="never") if raw else options
        self.intake = intake_after(initial, options, numeric_label=classifies is False, raw=raw)
        self.classes: labels.Classes | None = None
        if classes is not None:
            if classifies is False:
                raise InputError("a regression has no classes")
            self.classes = labels.Classes(
                labels.distinct(labels.as_vector(classes, len(classes), "classes"))
            )
        if initial and classifies:
            fixed = labels.Classes(initial.data["classes"])
            if self.classes and self.classes.labels != fixed.labels:
                known, came = labels.shown(fixed.labels), labels.shown(self.classes.labels)
                raise InputError(f"the initial model's classes are {known}; got {came}")
            self.classes = fixed

    def add(self, name: str, features: Any, found: Any, weights: Any) -> None:
        if is_elsewhere(features):
            if found is not None or weights is not None:
                what = "files" if as_paths(features) else "tables on a cluster"
                raise InputError(
                    f"{what} bring their own labels and weights; give no y or sample_weight"
                )
            self.named[name] = self.intake.add(name, features)
            return
        rows = height_of(features)
        if not rows:
            raise InputError(f"the {name} data has no rows")
        numbers = None if found is None else self._numbers(name, labels.as_vector(found, rows, "y"))
        if label := labels.name_of(found):
            self.intake.label_name = label
        relative, unit = checked_weights(weights, rows)
        self.weight_unit = unit if name == "train" else self.weight_unit
        self.named[name] = self.intake.add(name, features, numbers, relative)

    def _numbers(self, name: str, found: Array) -> F64:
        if self.classifies is None and name == "train":
            self.classifies = labels.look_like_classes(found)
        if self.classifies and name == "train" and not self.classes:
            self.classes = labels.Classes(labels.distinct(found))
        if self.classes is None:
            return labels.as_numbers(found, "y")
        numbers, present = np.full(len(found), np.nan), ~labels.is_missing(found)
        numbers[present] = self.classes.numbers(found[present], f"the {name} data")
        self.numbered.append(name)
        return numbers
