import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from sklearn.metrics import log_loss

import aangel
from tests.behaviour import Behaviour, Planted

TRAINING_ROWS = 6000


def steps(random):
    """Features, and a score that is a small tree of them."""
    x = random.integers(-3, 4, (TRAINING_ROWS + 2000, 8)) * (random.random((1, 8)) + 0.5)
    x = x.astype(np.float32)
    scores = np.where(x[:, 0] > 0, 2.0 * np.sign(x[:, 1]), np.where(x[:, 2] < 0, -2, 1))
    return sp.csr_matrix(x), scores


def planted(x, y, cost):
    rows = TRAINING_ROWS
    return Planted(x[:rows], y[:rows], x[rows:], y[rows:], cost(slice(rows, None)))


class Classification(Behaviour):
    slopes = (0, 1)

    def plant(self, random):
        x, scores = steps(random)
        margins = scores[:, None] * self.slopes
        y = (margins + random.gumbel(size=margins.shape)).argmax(axis=1)
        return planted(x, y, lambda test: log_loss(y[test], softmax(margins[test], axis=1)))

    def cost(self, model, data):
        return log_loss(data.test_y, model.predict_proba(data.test_x))

    def outputs(self, model, x):
        return model.predict_proba(x)


class Regression(Behaviour):
    def plant(self, random):
        x, scores = steps(random)
        noise = random.normal(0, 300, len(scores))
        return planted(x, 400 * scores + 1e5 + noise, lambda test: noise[test].std())

    def cost(self, model, data):
        return np.sqrt(np.mean((model.predict(data.test_x) - data.test_y) ** 2))


BOOSTING = (
    ("n_estimators", 8),
    ("learning_rate", 0.5),
    ("max_depth", 3),
    ("subsample", 0.9),
    ("min_child_weight", 0),
)
BAGGING = (("max_depth", 4), ("max_features", 7))


class TestBoosting(Classification):
    algorithm, estimator, options = "gbdt", aangel.GBDTClassifier, BOOSTING


class TestBoostingByFeatures(TestBoosting):
    slopes = (0, 1, -1)
    options = (*BOOSTING, ("divide", "features"), ("loss", "log"))


class TestHuberBoostingOnDisk(Regression):
    algorithm, estimator = "gbdt", aangel.GBDTRegressor
    options = (*BOOSTING, ("loss", "huber"), ("storage", "disk"))


class TestForest(Classification):
    algorithm, estimator = "forest", aangel.RandomForestClassifier
    options = (*BAGGING, ("n_estimators", 30))


class TestForestByRows(Regression):
    algorithm, estimator = "forest", aangel.RandomForestRegressor
    options = (*BAGGING, ("n_estimators", 40), ("divide", "rows"))


class TestTree(Regression):
    algorithm, estimator = "tree", aangel.DecisionTreeRegressor
    options = (("max_depth", 6), ("max_features", 7), ("min_samples_leaf", 1), ("divide", "rows"))
    slack = 0.08
