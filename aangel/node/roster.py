"""Who is in the cluster. A generation fences out a process that has been replaced."""

import asyncio
import contextlib
from typing import Any, NamedTuple

from aangel.base.errors import InputError, JobError
from aangel.base.version import __version__
from aangel.net.connection import PING, Connection
from aangel.net.failures import ConnectionLost, Silence

_ROLL_CALL_S = 0.1


class Member(NamedTuple):
    connection: Connection
    generation: int
    address: str | None
    threads: int


def check_version(who: str, version: str) -> None:
    if version != __version__:
        raise InputError(f"{who} runs aangel {version}, but the master runs {__version__}")


class Roster:
    def __init__(self, workers: int, servers: int) -> None:
        self._seats = {
            role: [f"{role} {rank}" for rank in range(count)]
            for role, count in (("worker", workers), ("server", servers))
        }
        self._members: dict[str, Member] = {}
        self._generations: dict[str, int] = {}
        self._joined = asyncio.Event()

    def join(self, role: str, rank: int | None, member: Member) -> int:
        """Without a rank, the member gets the first that is free."""
        seats = self._seats[role]
        free = [at for at, name in enumerate(seats) if not self._is_present(name)]
        if rank is None and not free:
            raise ConnectionLost(f"the master has all its {len(seats)} {role}s")
        rank = free[0] if rank is None else rank
        if not 0 <= rank < len(seats):
            raise InputError(f"the master expects {len(seats)} {role}s; got rank {rank}")
        name = member.connection.peer = seats[rank]
        if member.generation < self._generations.get(name, 0):
            raise JobError(f"{name} has been replaced")
        if self._is_present(name):
            if member.generation == self._members[name].generation:
                raise ConnectionLost(f"the master has a {name} already")
            self._members[name].connection.close()
        self._members[name], self._generations[name] = member, member.generation
        self._joined.set()
        return rank

    async def roll_call(self, generations: dict[str, int]) -> dict[str, Any]:
        """Who is missing, and why if by silence; and the threads of the workers present."""
        self._generations |= generations
        for name, member in self._members.items():
            if member.generation < self._generations[name]:
                member.connection.close()
        if self._missing():
            self._joined.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ROLL_CALL_S):
                    await self._joined.wait()
        await asyncio.gather(
            *(each.connection.call(PING) for each in self.present()), return_exceptions=True
        )
        return {
            "missing": {name: self._silence(name) for name in self._missing()},
            "threads": [worker.threads for worker in self.present("worker")],
        }

    def present(self, role: str | None = None) -> list[Member]:
        names = self._seats[role] if role else self._members
        return [self._members[name] for name in names if self._is_present(name)]

    def everyone(self, role: str) -> list[Member]:
        if missing := self._missing():
            raise ConnectionLost(f"the master lost its connection to {', '.join(missing)}")
        return self.present(role)

    def _is_present(self, name: str) -> bool:
        return name in self._members and not self._members[name].connection.loss

    def _missing(self) -> list[str]:
        return [
            name for seats in self._seats.values() for name in seats if not self._is_present(name)
        ]

    def _silence(self, name: str) -> str | None:
        member = self._members.get(name)
        current = member and member.generation == self._generations[name]
        return (
            str(member.connection.loss)
            if member and current and isinstance(member.connection.loss, Silence)
            else None
        )
