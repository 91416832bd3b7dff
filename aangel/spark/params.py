"""Spark's Params, made from our declarations of options."""

from typing import Any

from pyspark.ml.param import Param, Params

from aangel.base.errors import InputError, suggestion
from aangel.base.options import Options, names, text


def _column(meaning: str, default: str | None = None) -> Any:
    return text(meaning, "a column name", default=default, unset=None if default else "none")


class Columns(Options):
    """Named as in pyspark.ml."""

    featuresCol: str = _column("Column of vectors, or for LDA of text", "features")
    featuresCols: list[str] | None = names(
        "Columns of any type, in place of featuresCol", "a list of names", unset="featuresCol"
    )
    labelCol: str = _column("Column of labels", "label")
    weightCol: str | None = _column("Column of row weights")
    validationIndicatorCol: str | None = _column("Boolean column that marks the validation rows")
    userCol: str = _column("Column of users", "user")
    itemCol: str = _column("Column of items", "item")
    ratingCol: str = _column("Column of ratings or counts, or none", "rating")
    predictionCol: str = _column("Column for predictions", "prediction")
    probabilityCol: str = _column("Column for the classes' probabilities", "probability")
    rawPredictionCol: str = _column("Column for the classes' scores", "rawPrediction")
    topicDistributionCol: str = _column("Column for the topics' shares", "topicDistribution")


class Declared(Params):
    """Each Param has a keyword, a getter and a setter, as in `getMaxDepth` for `max_depth`."""

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{name: option.default for name, option in self._declared.items()})
        self.setParams(**values)

    @classmethod
    def _declare(cls, options: dict[str, Any]) -> None:
        cls._declared = options
        for name, option in options.items():
            setattr(
                cls, name, Param(Params._dummy(), name, option.described(), _checker(name, option))
            )
            camel = "".join(word[0].upper() + word[1:] for word in name.split("_"))
            setattr(cls, f"get{camel}", lambda self, name=name: self.getOrDefault(name))
            setattr(
                cls, f"set{camel}", lambda self, value, name=name: self.setParams(**{name: value})
            )

    def setParams(self, **values: Any) -> Any:
        for name in values.keys() - self._declared.keys():
            raise InputError(f"unknown option {name}{suggestion(name, self._declared)}")
        return self._set(**values)


def _checker(name: str, option: Any) -> Any:
    def check(value: Any) -> Any:
        """Spark saves Params as JSON."""
        checked = option.check(name, value)
        return checked.tolist() if hasattr(checked, "tolist") else checked

    return check
