"""pyspark.ml estimators for every algorithm."""

from typing import Any, ClassVar

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import functions

from aangel.algos.catalogue import ALGORITHMS
from aangel.algos.trees.options import CLASSIFICATION, REGRESSION
from aangel.api import Training
from aangel.base.errors import InputError, suggestion
from aangel.data.options import ReadingOptions
from aangel.data.roles import NO_COLUMN
from aangel.launch.cluster import ClusterOptions
from aangel.launch.spark import SparkCluster, column_named
from aangel.spark.models import FittedModel
from aangel.spark.params import Columns, Declared

_BY_COLUMNS = {
    *ReadingOptions.declared(),
    "weight",
    "ignore",
    "user",
    "item",
    "value",
    "text",
    "task",
}
"""Options that a DataFrame has no use for, or that have one of Spark's names."""
_FEATURES = ("featuresCol", "featuresCols", "weightCol", "predictionCol")
_REGRESSING = (*_FEATURES, "labelCol", "validationIndicatorCol")
_CLASSIFYING = (*_REGRESSING, "rawPredictionCol", "probabilityCol")
_ROLES = {
    "labelCol": "label",
    "weightCol": "weight",
    "userCol": "user",
    "itemCol": "item",
    "ratingCol": "value",
}


class _Estimator(Estimator, Declared, DefaultParamsReadable, DefaultParamsWritable):
    _algorithm: ClassVar[str]
    _fixed: ClassVar[dict[str, str]]

    def __init_subclass__(
        cls, algorithm: str, columns: tuple[str, ...], task: str | None = None
    ) -> None:
        declared = ALGORITHMS[algorithm].options.declared()
        options = {name: option for name, option in declared.items() if name not in _BY_COLUMNS}
        cls._algorithm, cls._fixed = algorithm, {"task": task} if task else {}
        cls._declare(
            options
            | ClusterOptions.declared()
            | {name: Columns.declared()[name] for name in columns}
        )
        cls.__doc__ = f"{ALGORITHMS[algorithm].summary}. See `explainParams()`."

    def __init__(self, *, cluster: SparkCluster | None = None, **params: Any) -> None:
        """An open `cluster` saves starting one for each fit. It is not saved with the Params."""
        super().__init__(**params)
        self.cluster = cluster

    def _fit(self, dataset: Any) -> FittedModel:
        values = {param.name: value for param, value in self.extractParamMap().items()}
        columns = {name: values.pop(name) for name in Columns.declared() if name in values}
        sizes = {name: values.pop(name) for name in ClusterOptions.declared()}
        options: Any = {
            name: value for name, value in values.items() if self.isSet(name)
        } | self._fixed
        roles = {role: columns[name] for name, role in _ROLES.items() if columns.get(name)}
        inputs = columns.get("featuresCols") or [
            columns[name] for name in ("featuresCol", "userCol", "itemCol") if name in columns
        ]
        wanted = [name for role, name in roles.items() if (role, name) != ("value", "none")]
        valid = None
        if mark := columns.get("validationIndicatorCol"):
            is_valid = functions.coalesce(dataset[column_named(mark)], functions.lit(False))
            dataset, valid = (
                dataset.filter(~is_valid),
                _chosen(dataset.filter(is_valid), inputs + wanted),
            )
        if self.cluster and any(sizes.values()):
            raise InputError("give workers and servers to the cluster, or give no cluster")
        if self._algorithm == "kmeans":
            roles["label"] = NO_COLUMN
        cluster = self.cluster or SparkCluster(dataset.sparkSession, **sizes)
        train = _chosen(dataset, inputs + wanted)
        model = Training(self._algorithm, train, valid=valid, cluster=cluster, **options, **roles)
        fitted = FittedModel(model.wait(), inputs)
        if columns.get("featuresCols"):
            del columns["featuresCol"]
        return fitted.setParams(
            **{name: columns[name] for name in fitted._declared if name in columns}
        )


def _chosen(dataset: Any, names: list[str]) -> Any:
    for name in names:
        if name not in dataset.columns:
            raise InputError(
                f"the DataFrame has no column {name!r}{suggestion(name, dataset.columns)}"
            )
    return dataset.select([*map(column_named, dict.fromkeys(names))])


class LogisticRegression(_Estimator, algorithm="logistic", columns=_CLASSIFYING): ...


class LinearSVC(_Estimator, algorithm="svm", columns=(*_REGRESSING, "rawPredictionCol")): ...


class LinearRegression(_Estimator, algorithm="linear", columns=_REGRESSING): ...


class GBDTClassifier(_Estimator, algorithm="gbdt", columns=_CLASSIFYING, task=CLASSIFICATION): ...


class GBDTRegressor(_Estimator, algorithm="gbdt", columns=_REGRESSING, task=REGRESSION): ...


class RandomForestClassifier(
    _Estimator, algorithm="forest", columns=_CLASSIFYING, task=CLASSIFICATION
): ...


class RandomForestRegressor(
    _Estimator, algorithm="forest", columns=_REGRESSING, task=REGRESSION
): ...


class DecisionTreeClassifier(
    _Estimator, algorithm="tree", columns=_CLASSIFYING, task=CLASSIFICATION
): ...


class DecisionTreeRegressor(_Estimator, algorithm="tree", columns=_REGRESSING, task=REGRESSION): ...


class KMeans(_Estimator, algorithm="kmeans", columns=_FEATURES): ...


class ALS(
    _Estimator, algorithm="als", columns=("userCol", "itemCol", "ratingCol", "predictionCol")
): ...


class LDA(_Estimator, algorithm="lda", columns=("featuresCol", "topicDistributionCol")): ...
