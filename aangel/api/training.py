"""One training job, checked and ready to run."""

from typing import Any

from aangel.algos.algorithm import Model
from aangel.algos.catalogue import algorithm_named
from aangel.api.inputs import Inputs
from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.names import import_name
from aangel.base.threads import available_cpus
from aangel.launch.cluster import Cluster, EmbeddedCluster
from aangel.launch.session import EventHandler, Session
from aangel.program import Job

_ENTRIES_PER_LANE = 400_000
"""With less than this to do, a lane costs more in messages than it saves."""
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
        cluster: Cluster | None = None,
        on_event: EventHandler | None = None,
        **options: Any,
    ) -> None:
        self._algorithm, self._on_event = algorithm_named(algorithm), on_event
        chosen = self._algorithm.options.checked(options)
        if options.get("early_stopping_rounds") and valid is None:
            raise InputError("early stopping needs validation data; give --valid (valid=...)")
        if not isinstance(cluster, Cluster | None):
            raise InputError(f"cluster must be a cluster such as LocalCluster(); got {cluster!r}")
        inputs = Inputs(self._algorithm.classifies, features, labels, sample_weight, valid)
        if cluster is None:
            worthwhile = max(1, inputs.named["train"].entries // _ENTRIES_PER_LANE)
            threads = chosen.threads or min(available_cpus(), worthwhile)
            servers = max(1, min(threads, available_cpus()) // _LANES_PER_SERVER)
            cluster = EmbeddedCluster(1, servers, threads)
        self.cluster = cluster
        self._matrices = {name: each.matrix for name, each in inputs.named.items() if each.matrix}
        arguments = {
            "algorithm": algorithm,
            "options": chosen.as_dict(),
            "classes": inputs.classes.labels if inputs.classes else None,
            "numbered": list(self._matrices) if inputs.classes else [],
            "width": self._matrices["train"].width if "train" in self._matrices else None,
        }
        self._job = Job(
            import_name(self._algorithm.program),
            arguments,
            {name: each.described for name, each in inputs.named.items()},
            cluster.workers * (chosen.threads or cluster.threads),
            chosen.sync,
            chosen.random_state or 0,
        )
        # Before any node starts, so that the kernels compile once and the user hears of it.
        link_kernels()

    async def run(self, session: Session) -> Model:
        async with session.run(self._job, self._matrices, self._on_event) as outcome:
            return await self._algorithm.collect(outcome)

    def wait(self) -> Model:
        return self.cluster.run(self.run)
