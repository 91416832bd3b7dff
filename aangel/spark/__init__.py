"""aangel in pyspark.ml's terms, and tables that ordinary Spark tasks can use."""

from aangel.base.errors import needing_extras

with needing_extras():
    from aangel.spark.estimators import (
        ALS,
        LDA,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        GBDTClassifier,
        GBDTRegressor,
        KMeans,
        LinearRegression,
        LinearSVC,
        LogisticRegression,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from aangel.spark.models import FittedModel
    from aangel.spark.tables import SharedTables

__all__ = [
    "ALS",
    "LDA",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "FittedModel",
    "GBDTClassifier",
    "GBDTRegressor",
    "KMeans",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SharedTables",
]
