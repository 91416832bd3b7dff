"""The dashboard's port. Its web server is slow to import, so that waits for the first visitor."""

import asyncio
import contextlib
import importlib
import os
import secrets
import socket
from urllib.parse import quote

from aangel.base.errors import InputError
from aangel.net.network import host_and_port
from aangel.web.board import Board

TOKEN_VARIABLE = "AANGEL_DASHBOARD_TOKEN"


class Door:
    def __init__(self, address: str, board: Board) -> None:
        host, port = host_and_port(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise InputError(f"the dashboard cannot listen at {address}: {cause}") from None
        self._token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(18)
        host = socket.gethostname() if host in ("0.0.0.0", "::") else address.rpartition(":")[0]
        self.url = f"http://{host}:{self._socket.getsockname()[1]}/?token={quote(self._token)}"
        self._board, self._ended = board, asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket.fileno(), self._open)

    async def close(self) -> None:
        """Open pages hear how the job ended first."""
        self._ended.set()
        with contextlib.closing(self._socket):
            if self._serving:
                await self._serving
            else:
                self._loop.remove_reader(self._socket.fileno())

    def _open(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._serving = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        routes = await asyncio.to_thread(importlib.import_module, "aangel.web.routes")
        await routes.serve(self._socket, self._token, self._board, self._ended)
