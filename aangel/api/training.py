"""One training job, checked and ready to run."""

import functools
import operator
import os
from typing import Any

from aangel.algos.algorithm import INITIAL_MODEL, Model
from aangel.algos.catalogue import algorithm_named, imported
from aangel.api.inputs import Given, labelled
from aangel.api.loading import load
from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.threads import available_cpus
from aangel.data.files import find_files
from aangel.data.options import ReadingOptions
from aangel.data.sources import Paths
from aangel.launch.cluster import Cluster, EmbeddedCluster, checked_cluster
from aangel.launch.inputs import Input
from aangel.launch.session import Session
from aangel.launch.submission import About, EventHandler, Submission, tell_plainly
from aangel.program import Outcome

_LANES_PER_SERVER = 4


class Training:
    def __init__(
        self,
        algorithm: str,
        features: Any,
        labels: Any = None,
        *,
        sample_weight: Any = None,
        valid: Any = None,
        init_model: Any = None,
        classes: Any = None,
        cluster: Cluster | None = None,
        on_event: EventHandler | None = None,
        save_as: str | None = None,
        **options: Any,
    ) -> None:
        self._algorithm, self._on_event = algorithm_named(algorithm), on_event or tell_plainly
        initial = _initial(algorithm, init_model)
        if initial:
            options = _inherited(initial, options, valid is not None) | options
        chosen = self._algorithm.options.checked(options)
        if options.get("early_stopping_rounds") and valid is None:
            raise InputError("early stopping needs validation data; give --valid (valid=...)")
        if cluster := _cluster_holding(features) if cluster is None else checked_cluster(cluster):
            features = cluster.adopt(features)
            valid = cluster.adopt(valid) if self._algorithm.takes == "labelled" else valid
        given, self._held_out = Given(features, labels, sample_weight, initial), None
        if self._algorithm.takes == "labelled":
            prepared = labelled(chosen, given, self._algorithm.raw, valid, classes)
        else:
            from aangel.api import unsupervised_inputs

            prepared = getattr(unsupervised_inputs, self._algorithm.takes)(chosen, given)
            self._held_out, self._reading = valid, chosen.only(ReadingOptions)
            if isinstance(valid, Paths):
                find_files(valid)  # Refused now, not after training.
        self.inputs = prepared.named | (
            {INITIAL_MODEL: Input.of_arrays(prepared.arrays)} if prepared.arrays else {}
        )
        useful_lanes = self.inputs["train"].entries // self._algorithm.entries_per_lane
        self.cluster = cluster or _embedded(useful_lanes, chosen.threads)
        arguments = {"algorithm": algorithm, "options": chosen.as_dict(), "initial": prepared.facts}
        arguments |= dict.fromkeys(("width", "format", "schema")) | prepared.arguments
        job = self.cluster.job(imported(self._algorithm.program), arguments, self.inputs, chosen)
        if not cluster and self._algorithm.suits_one_lane(arguments):
            job = job._replace(lanes=1, lane_threads=job.lanes)
        about = About(
            f"{algorithm} on {self.inputs['train'].described.get('name', 'a matrix')}",
            save_as and f"{save_as}.html",
            operator.attrgetter("history_", "best_iteration_"),
        )
        self.submission = Submission(
            job, self.inputs, self._on_event, chosen, self._collect, about=about
        )
        self._make_model = functools.partial(
            imported(self._algorithm.collect), **prepared.for_model
        )
        self._save_as, self._initial = save_as, initial
        # Before any node starts, so that the kernels compile once and the user hears of it.
        link_kernels()

    async def run(self, session: Session) -> Model:
        model: Model = await session.run(self.submission)
        return model

    def wait(self) -> Model:
        return self.cluster.wait(self.run)

    async def _collect(self, outcome: Outcome) -> Model:
        model: Model = await self._make_model(outcome, self._initial)
        if self._held_out is not None:
            await outcome.compute(self._validate, model)
        if self._save_as:  # Within the job, so that a failure leaves its checkpoints.
            await outcome.compute.to_the_end(model.save, self._save_as)
        return model

    def _validate(self, model: Model) -> None:
        """A fault in these rows must not cost the model."""
        try:
            found = model.evaluate(self._held_out, **self._reading)
        except InputError as error:
            self._on_event({"kind": "warning", "message": f"no validation: {error}"})
        else:
            model.history_[-1] |= {f"valid_{name}": found[name] for name in found if name != "rows"}


def _cluster_holding(data: Any) -> Cluster | None:
    """A Spark DataFrame or a Ray Dataset is trained on where it is."""
    if type(data).__module__.startswith("pyspark.sql"):
        from aangel.launch.spark import SparkCluster

        return SparkCluster(data.sparkSession)
    if type(data).__module__.startswith("ray.data"):
        from aangel.launch.ray import RayCluster

        return RayCluster()
    return None


def _embedded(useful_lanes: int, threads: int | None) -> Cluster:
    threads = threads or min(available_cpus(), max(1, useful_lanes))
    return EmbeddedCluster(1, max(1, min(threads, available_cpus()) // _LANES_PER_SERVER), threads)


def _initial(algorithm: str, given: Any) -> Model | None:
    """`given` is a model, its path, or a fitted estimator."""
    if given is None:
        return None
    model = load(given) if isinstance(given, str | os.PathLike) else getattr(given, "model_", given)
    if not isinstance(model, Model):
        raise InputError(f"init_model must be a fitted model or its path; got {given!r}")
    if model.algorithm != algorithm:
        raise InputError(
            f"the initial model is {model.algorithm}, so {algorithm} cannot go on from it"
        )
    return model


def _inherited(initial: Model, given: dict[str, Any], validating: bool) -> dict[str, Any]:
    options = initial.inherited_options(given)
    if not validating and options.pop("early_stopping_rounds", None):
        for ceiling in ("epochs", "n_estimators"):  # Without the stopping rule they mean more.
            options.pop(ceiling, None)
    return options
