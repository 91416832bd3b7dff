"""Class labels. Training sees class numbers; users see their own labels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import F64, I64, Array
from aangel.base.errors import InputError
from aangel.data.matrix import with_gaps_as_nan
from aangel.data.schema import CATEGORY, MAX_CLASSES, NUMBER

_READINGS: dict[str, Callable[[Any], Any]] = {
    "Decimal": float,
    **dict.fromkeys(("timedelta", "Timedelta"), lambda duration: duration.total_seconds()),
    **dict.fromkeys(("Interval", "Period", "UUID"), str),
}
"""By the name of a label's type, so that pandas need not be imported."""


def plain(label: Any) -> Any:
    """1, 1.0 and +1 are one label, and print as 1."""
    label = label.item() if isinstance(label, np.generic) else label
    whole = isinstance(label, float) and label.is_integer() and abs(label) <= 2**53
    return int(label) if whole else label


def shown(labels: Sequence[Any], most: int = 8) -> str:
    return ", ".join(str(label) for label in labels[:most]) + ", ..." * (len(labels) > most)


def as_array(values: Any) -> Array:
    """As a table's column of them would be read: a duration is its seconds, for example."""
    filled = with_gaps_as_nan(values)
    array = np.asarray(filled)
    if array.dtype.kind == "U" and array is not values:  # Or a NaN among strings would be "nan".
        return np.asarray(filled, object)
    if array.dtype.kind == "M":
        raise InputError("labels and weights must be numbers or strings; got dates")
    if array.dtype.kind == "m":
        return np.asarray(array / np.timedelta64(1, "s"))
    kinds = {*map(type, array.flat)} if array.dtype == object else ()
    if any(kind.__name__ in _READINGS for kind in kinds):
        read = (_READINGS.get(type(each).__name__, plain)(each) for each in array.flat)
        return np.fromiter(read, object).reshape(array.shape)
    return array


def name_of(series: Any) -> str:
    """Empty if it has none."""
    return name if isinstance(name := getattr(series, "name", None), str) else ""


def as_vector(values: Any, rows: int, name: str) -> Array:
    vector = as_array(values)
    if vector.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} must have one value for each of {rows} rows; got {vector.shape}")
    return vector.ravel()


def as_numbers(values: Array, name: str) -> F64:
    """NaN stands for a missing value."""
    try:
        numbers = (
            np.where(is_missing(values), math.nan, values) if values.dtype == object else values
        )
        numbers = numbers.astype(
            np.float64, casting="same_kind" if values.dtype.kind == "c" else "unsafe"
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be real numbers: {error}") from None
    if np.isinf(numbers).any():
        raise InputError(f"{name} must be finite; found infinity")
    return numbers


def is_missing(labels: Array) -> Array:
    if labels.dtype == object:
        # NaN is not equal to itself, and comparing pandas' NA gives NA.
        return np.array([each is None or plain(each == each) is not True for each in labels], bool)
    return np.isnan(labels) if labels.dtype.kind == "f" else np.zeros(len(labels), bool)


def refuse_missing(count: int, what: str) -> None:
    if count:
        rows = "1 row has" if count == 1 else f"{count:,} rows have"
        raise InputError(
            f"{rows} a missing or NaN label in the {what} data; "
            "--drop-missing-labels (drop_missing_labels=True) skips such rows"
        )


def distinct(labels: Array) -> list[Any]:
    """The sorted labels that are not missing."""
    try:
        found = [
            plain(label) for label in np.unique(labels[~is_missing(labels)])[: MAX_CLASSES + 1]
        ]
    except TypeError:
        raise InputError("labels must be all numbers or all strings") from None
    if not all(isinstance(label, str | int | float) for label in found):
        raise InputError(f"labels must be numbers or strings; got {labels.dtype}")
    return found


def look_like_classes(labels: Array) -> bool:
    """Text, booleans, or two distinct numbers."""
    found = distinct(labels)
    return len(found) == 2 or any(isinstance(label, str | bool) for label in found)


def places(found: Array, labels: Array) -> Array:
    """The place of each label among the sorted labels `found`."""
    if len(found) == 2:  # Ten times faster than a search whose branches cannot be predicted.
        return np.asarray(labels == found[1]).astype(np.intp)
    return found.searchsorted(labels)


def negative_spellings(classes: Sequence[Any]) -> tuple[int, ...]:
    """Beside the class 1, both -1 and 0 mean the other. No other classes have such synonyms."""
    return (-1, 0) if list(classes) in ([-1, 1], [0, 1]) else ()


class Classes:
    def __init__(self, labels: Sequence[Any]) -> None:
        """`labels` are sorted, so of two the last is the positive class."""
        self.labels = list(labels)
        if len(labels) > 2 and any(isinstance(label, float) for label in labels):
            raise InputError(
                f"the labels look continuous ({shown(labels, 4)}); "
                "for regression train `linear`, or trees with --task regression"
            )
        if len(labels) > MAX_CLASSES:
            raise InputError(f"the labels have more than the {MAX_CLASSES:,} classes allowed")
        if len(labels) < 2:
            found = f"one class only ({labels[0]})" if labels else "no class"
            raise InputError(f"the training data has {found}; a classifier needs two or more")
        self._numbers: dict[Any, int] = {label: number for number, label in enumerate(labels)}
        self._numbers |= dict.fromkeys(negative_spellings(labels), 0)
        # A label read from a file is a number, and one typed in a flag is text.
        for label, number in list(self._numbers.items()):
            self._numbers.setdefault(str(label), number)
            if str(label).lower() in ("true", "false"):
                self._numbers.setdefault(str(label).lower(), number)

    def __len__(self) -> int:
        return len(self.labels)

    def number(self, label: Any, what: str) -> int:
        text = str(label)
        truth = text.lower() if text.lower() in ("true", "false") else text
        for spelling in (label, text, text.removeprefix("+").removesuffix(".0"), truth):
            if spelling in self._numbers:
                return self._numbers[spelling]
        known = shown(self.labels)
        raise InputError(f"{what} has the label {label!r}, but the classes are {known}")

    def numbers(self, labels: Array, what: str) -> I64:
        """The class number of each label. None may be missing."""
        found = distinct(labels)
        numbers = np.array([self.number(label, what) for label in found], np.int64)
        return numbers.take(places(np.array(found, labels.dtype), labels))

    @property
    def kind(self) -> str:
        """Of a table's column that has such labels."""
        return CATEGORY if isinstance(self.labels[0], str) else NUMBER

    def weights(self, class_weight: Any, totals: Array) -> F64:
        """Each class's weight, given the weight of its rows in all."""
        if class_weight == "balanced":
            return np.asarray(totals.sum() / (len(self) * np.where(totals > 0, totals, np.inf)))
        weights = np.ones(len(self))
        for label, weight in class_weight or ():
            weights[self.number(label, "class_weight")] = weight
        return weights
