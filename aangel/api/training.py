"""One training job, checked and ready to run."""

import os
import warnings
from typing import Any

from aangel.algos.algorithm import INITIAL_MODEL, Model
from aangel.algos.catalogue import algorithm_named, imported
from aangel.api.inputs import Inputs
from aangel.api.loading import load
from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.threads import available_cpus
from aangel.launch.cluster import Cluster, EmbeddedCluster
from aangel.launch.inputs import Input
from aangel.launch.session import Session
from aangel.launch.submission import EventHandler, Submission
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
        self._algorithm, self._on_event = algorithm_named(algorithm), on_event or _warn
        initial = _initial(algorithm, init_model)
        if initial:
            options = _inherited(initial, options, valid is not None) | options
        chosen = self._algorithm.options.checked(options)
        if options.get("early_stopping_rounds") and valid is None:
            raise InputError("early stopping needs validation data; give --valid (valid=...)")
        if not isinstance(cluster, Cluster | None):
            raise InputError(f"cluster must be a cluster such as LocalCluster(); got {cluster!r}")
        inputs = Inputs(chosen, self._algorithm.raw, initial, classes)
        inputs.add_training(features, labels, sample_weight)
        if valid is not None:
            inputs.add_validation(valid)
        self.cluster = cluster or _embedded(
            inputs.named["train"].entries // self._algorithm.entries_per_lane, chosen.threads
        )
        self.inputs, facts = inputs.named, None
        if initial:
            facts, arrays = initial.recall()
            self.inputs |= {INITIAL_MODEL: Input.of_arrays(arrays)} if arrays else {}
        arguments = {
            "algorithm": algorithm,
            "options": chosen.as_dict(),
            "classes": inputs.classes.labels if inputs.classes else None,
            "classifies": inputs.classifies,
            "partial": bool(initial) or classes is not None,
            "initial": facts,
            "numbered": inputs.numbered,
            "weight_unit": inputs.weight_unit,
            "width": inputs.intake.width,
            "format": inputs.intake.form,
            "schema": inputs.intake.schema and inputs.intake.schema.stored(),
        }
        job = self.cluster.job(imported(self._algorithm.program), arguments, self.inputs, chosen)
        self.submission = Submission(job, self.inputs, self._on_event, chosen, self._collect)
        self._make_model = imported(self._algorithm.collect)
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
        if self._save_as:  # Within the job, so that a failure leaves its checkpoints.
            await outcome.compute.to_the_end(model.save, self._save_as)
        return model


def _warn(event: dict[str, Any]) -> None:
    if event["kind"] == "warning":
        warnings.warn(event["message"], RuntimeWarning, stacklevel=1)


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
