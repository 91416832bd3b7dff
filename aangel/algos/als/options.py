"""The options of ALS."""

from aangel.base.options import choice, integer, real, switch, text
from aangel.program import JobOptions


class AlsOptions(JobOptions):
    """Recommendations by alternating least squares"""

    user: str | None = text("Column of users", "a column name", unset="the first")
    item: str | None = text("Column of items", "a column name", unset="the second")
    value: str | None = text(
        "Column of ratings or counts", "a column name, or none", unset="the third, if there is one"
    )
    implicit: bool | None = switch(
        "Whether values count uses, so that a pair without one is a weak no; or else are ratings",
        None,
        unset="what the values look like",
    )
    factors: int = integer("Numbers for each user and item", least=1, most=2048, default=32)
    epochs: int = integer("Passes over users and items", least=1, default=15)
    regularization: float | None = real(
        "L2 penalty on the factors, against the sum of the squared errors",
        positive=True,
        unset="15 times the ratings' standard deviation, or 30 if implicit",
    )
    alpha: float = real("Growth of an implicit value's confidence", positive=True, default=5.0)
    confidence: str = choice(
        "Confidence is 1 + alpha × this function of the value", "log", "linear"
    )
