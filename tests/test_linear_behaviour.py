import numpy as np
from scipy.special import softmax
from sklearn.metrics import log_loss

import aangel
from tests.behaviour import Behaviour, Planted
from tests.support import coin_flips, sparse_features

TRAINING_ROWS = 12_000


def features(random):
    return sparse_features(random, TRAINING_ROWS + 4000, 100, 0.1)


def planted(x, y, cost):
    rows = TRAINING_ROWS
    return Planted(x[:rows], y[:rows], x[rows:], y[rows:], cost(slice(rows, None)))


class TestLogistic(Behaviour):
    algorithm, estimator, slack = "logistic", aangel.LogisticRegression, 0.03

    def plant(self, random):
        x = features(random)
        margins = x @ random.normal(size=100) - 1
        y = coin_flips(random, margins)
        return planted(x, y, lambda test: log_loss(y[test], 1 / (1 + np.exp(-margins[test]))))

    def cost(self, model, data):
        return log_loss(data.test_y, model.predict_proba(data.test_x))

    def outputs(self, model, x):
        return model.predict_proba(x)


class TestLogisticSgd(TestLogistic):
    options = (("optimizer", "sgd"),)


class TestMultinomial(TestLogistic):
    slack = 0.05

    def plant(self, random):
        x = features(random)
        margins = x @ random.normal(0, 0.7, (100, 3)) + [0, 1, -1]
        y = (margins + random.gumbel(size=margins.shape)).argmax(axis=1) * 10
        return planted(x, y, lambda test: log_loss(y[test], softmax(margins[test], axis=1)))


class TestSvm(Behaviour):
    algorithm, estimator = "svm", aangel.LinearSVC

    def plant(self, random):
        x = features(random)
        margins = x @ random.normal(size=100) - 1
        y = 2 * coin_flips(random, margins) - 1
        return planted(x, y, lambda test: np.mean(np.sign(margins[test]) != y[test]))

    def cost(self, model, data):
        return np.mean(model.predict(data.test_x) != data.test_y)

    def outputs(self, model, x):
        return model.decision_function(x)


class TestRegression(Behaviour):
    algorithm, estimator, slack = "linear", aangel.LinearRegression, 0.02

    def plant(self, random):
        x = features(random)
        noise = random.normal(0, 300, x.shape[0])
        y = x @ random.normal(0, 500, 100) + 1e5 + noise
        return planted(x, y, lambda test: noise[test].std())

    def cost(self, model, data):
        return np.sqrt(np.mean((model.predict(data.test_x) - data.test_y) ** 2))


class TestHuberFtrl(TestRegression):
    options = (("loss", "huber"), ("optimizer", "ftrl"), ("l1", 0.01))
