"""aangel, LightGBM and XGBoost, boosting at matched settings."""

from collections.abc import Callable
from dataclasses import dataclass

import aangel

_RATE, _LAMBDA, _MIN_CHILD_WEIGHT = 0.1, 1.0, 1.0


@dataclass(frozen=True)
class Boosting:
    trees: int
    depth: int
    classifies: bool = True

    @property
    def options(self) -> dict:
        return {
            "n_estimators": self.trees,
            "max_depth": self.depth,
            "learning_rate": _RATE,
            "reg_lambda": _LAMBDA,
            "min_child_weight": _MIN_CHILD_WEIGHT,
        }

    def aangel(self, x, y):
        estimator = aangel.GBDTClassifier if self.classifies else aangel.GBDTRegressor
        return estimator(**self.options).fit(x, y)

    def lightgbm(self, x, y, **tuning):
        import lightgbm

        settings = self.options | {
            "objective": "binary" if self.classifies else "regression",
            "num_leaves": 2**self.depth,
            "min_data_in_leaf": 1,
            "verbose": -1,
        }
        rounds = settings.pop("n_estimators")
        return lightgbm.train(settings | tuning, lightgbm.Dataset(x, y), rounds)

    def xgboost(self, x, y, after_tree: Callable[[], object] = lambda: None, **tuning):
        import xgboost

        class AfterTree(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log) -> bool:
                after_tree()
                return False

        objective = "binary:logistic" if self.classifies else "reg:squarederror"
        settings = self.options | {"objective": objective} | tuning
        rounds = settings.pop("n_estimators")
        reading = {name: tuning[name] for name in ("max_bin", "nthread") if name in tuning}
        exact = tuning.get("tree_method") == "exact"
        matrix = xgboost.DMatrix if exact else xgboost.QuantileDMatrix
        rows = matrix(x, y, enable_categorical=True, **reading)
        return xgboost.train(settings, rows, rounds, callbacks=[AfterTree()])
