"""A party to a job's tables: one lane of a program, or an application outside the cluster."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from aangel.base.errors import InputError
from aangel.base.names import import_name
from aangel.ps.client import Client
from aangel.ps.index import Index, as_keys
from aangel.ps.partition import DenseSpec, SparseSpec, default_tile
from aangel.ps.rules import Mean, Rule, Sum
from aangel.ps.table import Manner
from aangel.ps.tables import CountTable, DenseTable, SparseTable
from aangel.sync.modes import Sync, controller_named, mode_name


class Party:
    """`sync` and `staleness` default to the party's, and `rule` to `Sum` (`Mean` under DynSGD)."""

    _client: Client
    sync: str
    staleness: int

    async def table(
        self,
        name: str,
        width: int = 1,
        dtype: DTypeLike = np.float32,
        keyspace: str = "keys",
        *,
        rule: Rule | None = None,
        sync: Sync | None = None,
        staleness: int | None = None,
    ) -> SparseTable:
        """The sparse table of this name; the first lane to ask creates it."""
        spec = SparseSpec(name, np.dtype(dtype).name, int(width), keyspace)
        return SparseTable(self._client, spec, await self._create(spec, rule, sync, staleness))

    async def count_table(
        self,
        name: str,
        columns: int,
        keyspace: str = "keys",
        *,
        sync: Sync | None = None,
        staleness: int | None = None,
    ) -> CountTable:
        """The table of this name whose rows list their counts. Its pushes add up."""
        spec = SparseSpec(name, "int32", int(columns), keyspace, listed=True)
        return CountTable(self._client, spec, await self._create(spec, Sum(), sync, staleness))

    async def dense_table(
        self,
        name: str,
        shape: tuple[int, int],
        dtype: DTypeLike = np.float32,
        tile: tuple[int, int] | None = None,
        *,
        rule: Rule | None = None,
        sync: Sync | None = None,
        staleness: int | None = None,
    ) -> DenseTable:
        """The dense table of this name, cut into tiles of about 1 MB unless `tile` says."""
        if np.shape(shape) != (2,):
            raise InputError(f"table {name} needs a shape of (rows, columns); got {shape!r}")
        kind = np.dtype(dtype)
        sizes = map(int, (*shape, *(tile or default_tile(shape[1], kind.itemsize))))
        spec = DenseSpec(name, kind.name, *sizes)
        return DenseTable(self._client, spec, await self._create(spec, rule, sync, staleness))

    def index(self, keys: ArrayLike, keyspace: str = "keys", copy: bool = True) -> Index:
        """Keys that are sent once, and then serve every sparse table of the keyspace."""
        return Index(self._client, keyspace, as_keys(keys, copy))

    async def _create(
        self, spec: SparseSpec | DenseSpec, rule: Any, sync: Sync | None, staleness: int | None
    ) -> Manner:
        mode = mode_name(sync or self.sync)
        if rule is None:
            rule = Mean() if controller_named(mode).revises else Sum()
        if not isinstance(rule, Rule):
            raise InputError(f"rule must be an update rule such as AdaGrad(0.1); got {rule!r}")
        staleness = self.staleness if staleness is None else staleness
        if not isinstance(staleness, int) or staleness < 0:
            raise InputError(f"staleness must be an integer of at least 0; got {staleness!r}")
        named = (import_name(type(rule)), dataclasses.asdict(rule))
        dense = isinstance(spec, DenseSpec)
        request = (dense, spec, named, (mode, staleness))
        prefetches = await self._client.call_all("create", *request)
        self._client.requests[spec.name] = request
        return Manner(rule.finite_only, all(prefetches))
