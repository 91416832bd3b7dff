import asyncio
import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import uvloop

from aangel import InputError, JobError
from aangel.net.connection import Chunks
from aangel.net.failures import ConnectionLost
from aangel.net.memory import MemoryNetwork
from aangel.net.sockets import UnixNetwork


class Service:
    def __init__(self):
        self.seen, self.waiting, self.cancelled = [], asyncio.Event(), asyncio.Event()

    def on_echo(self, connection, value):
        self.connection = connection
        self.seen.append(value)
        return value

    def on_chunks(self, connection, count, size):
        self.connection = connection
        return Chunks(np.full(size, number, np.uint8) for number in range(count))

    def on_refuse(self, _):
        raise InputError("bad input")

    async def on_crash(self, _):
        return 1 / 0

    async def on_wait(self, connection):
        self.connection = connection
        self.waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


def connected(test, kind):
    async def run():
        with tempfile.TemporaryDirectory() as folder:
            network = MemoryNetwork() if kind == "memory" else UnixNetwork(Path(folder), None)
            service = Service()
            listener = await network.listen("server 3", service)
            connection = await network.connect(listener.address, "worker 1", "server 3")
            try:
                await test(connection, service)
            finally:
                connection.close()
                listener.close()
                await asyncio.sleep(0.01)

    uvloop.run(run())


def on(*kinds):
    def decorate(test):
        @pytest.mark.parametrize("kind", kinds)
        def run(kind):
            connected(test, kind)

        return run

    return decorate


@on("memory", "unix")
async def test_calls_and_notices_keep_their_order(connection, service):
    connection.notify("echo", 0)
    assert await asyncio.gather(*map(functools.partial(connection.call, "echo"), (1, 2))) == [1, 2]
    assert service.seen == [0, 1, 2]


@on("memory", "unix")
async def test_errors_keep_their_fault_and_cause(connection, _):
    with pytest.raises(InputError, match=r"^bad input$"):
        await connection.call("refuse")
    with pytest.raises(JobError, match="server 3: ZeroDivisionError") as caught:
        await connection.call("crash")
    assert "on_crash" in caught.value.__notes__[0]
    with pytest.raises(JobError, match="no call named"):
        await connection.call("__init__")
    assert await connection.call("echo", "alive") == "alive"


@on("memory", "unix")
async def test_a_failed_notice_closes_the_connection_with_its_cause(connection, _):
    connection.notify("refuse")
    await connection.closed
    with pytest.raises(InputError, match="bad input"):
        await connection.call("echo", 1)


@on("memory", "unix")
async def test_closing_fails_calls_and_cancels_their_work(connection, service):
    call = connection.call("wait")
    await service.waiting.wait()
    service.connection.close()
    with pytest.raises(ConnectionLost, match="worker 1 lost its connection to server 3"):
        await call
    await service.cancelled.wait()


@on("unix")
async def test_a_slow_reader_holds_the_sender_back(connection, service):
    chunks = []
    connection.link._transport.pause_reading()
    call = connection.call("chunks", 64, 1 << 20, on_chunk=lambda chunk: chunks.append(chunk[-1]))
    while not hasattr(service, "connection") or service.connection.writable.is_set():
        await asyncio.sleep(0.001)
    await asyncio.sleep(0.02)
    assert service.connection.link.bytes_sent < 16 << 20
    connection.link._transport.resume_reading()
    await call
    assert chunks == list(range(64))
