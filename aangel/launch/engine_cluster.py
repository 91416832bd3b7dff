"""What the clusters inside Spark and Ray share."""

import functools
from abc import abstractmethod
from typing import Any

from aangel.base.threads import available_cpus
from aangel.launch.cluster import Cluster
from aangel.launch.engine_hosts import Engine, launch_in_engine
from aangel.launch.loop_thread import LoopThread
from aangel.node.settings import NetworkOptions


class EngineCluster(Cluster):
    def __init__(
        self, workers: int | None, servers: int | None, threads: int | None, options: dict[str, Any]
    ) -> None:
        super().__init__(workers, servers, threads)
        self._options = NetworkOptions.checked(options)

    @abstractmethod
    def _engine(self) -> Engine: ...

    def _start(self) -> LoopThread:
        launcher = functools.partial(
            launch_in_engine,
            self._engine(),
            self.workers,
            self.servers,
            self.threads,
            self._options,
        )
        return LoopThread(launcher, available_cpus())
