"""Nodes started by hand on loopback, strangers at their ports, and detached jobs."""

import asyncio
import contextlib
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest

import aangel
from aangel import InputError, JobError
from aangel.net.secret import new_secret, read_secret
from aangel.net.tcp import TcpNetwork
from tests.support import AANGEL, command, succeed, wait_until


def train_svm(data):
    return ["train", "svm", data, "--model", data.with_name("m")]


class Nodes(contextlib.ExitStack):
    def __init__(self, folder, flags):
        super().__init__()
        self.secret, self._flags = folder / "secret", flags
        succeed("secret", self.secret)
        # Below the ports that the system hands out, so that none takes it while the master is down.
        for port in range(10_000 + os.getpid() % 10_000, 30_000):
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                break
        self.master = f"127.0.0.1:{port}"
        self.where = ["--master", self.master, "--secret", self.secret]

    def start(self, role, *flags):
        words = [
            sys.executable,
            "-m",
            "aangel.node",
            role,
            *self.where,
            *self._flags,
            "--threads=1",
            *flags,
        ]
        process = self.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
        self.callback(process.terminate)
        return process


@pytest.fixture(params=[[], ["--trusted-network"]], ids=["TLS", "trusted"])
def nodes(request, tmp_path):
    with Nodes(tmp_path, request.param) as made:
        made.running = [made.start(role) for role in ("worker", "server", "worker")]
        made.running.append(made.start("master", "--workers=2"))
        yield made


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").write_text("1 1:1 3:1\n0 2:1 3:1\n1 3:1\n" * 50)
    return tmp_path / "data"


async def started(nodes, data, epochs):
    loop, events, begun = asyncio.get_running_loop(), [], asyncio.Event()

    def on_event(event):
        events.append(event)
        if event["kind"] == "checkpoint":
            loop.call_soon_threadsafe(begun.set)

    cluster = aangel.RunningCluster(nodes.master, nodes.secret)
    job = asyncio.create_task(
        aangel.train(
            "svm", data, epochs=epochs, cluster=cluster, on_event=on_event, checkpoint_seconds=0.05
        )
    )
    await asyncio.wait(
        [job, asyncio.ensure_future(begun.wait())], return_when=asyncio.FIRST_COMPLETED
    )
    return job, events


async def test_nodes_start_in_any_order_and_rejoin_when_their_owner_restarts_them(nodes, data):
    job, events = await started(nodes, data, 300)
    for place, words in ((1, ["server"]), (3, ["master", "--workers=2"])):
        nodes.running[place].kill()
        nodes.running[place].wait()
        nodes.start(*words)
    expected = aangel.LinearSVC(epochs=300, threads=2).fit(data)
    assert ((await job).coef_ == expected.coef_).all()
    assert any(event["kind"] == "restart" and event["step"] for event in events)
    succeed(*train_svm(data), *nodes.where)


async def test_strangers_change_nothing_and_stop_nothing(nodes, data):
    job, events = await started(nodes, data, 1000)
    sockets = [
        each for node in nodes.running for each in psutil.Process(node.pid).net_connections()
    ]
    places = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [host for host, _ in places] == ["127.0.0.1"] * 2
    oversized, junk = struct.pack("<IIQ", 1, 1 << 31, 1), np.random.default_rng(0).bytes(5000)
    no_certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    no_certificate.check_hostname, no_certificate.verify_mode = False, ssl.CERT_NONE
    with contextlib.ExitStack() as silent:
        for place in places:
            silent.enter_context(socket.create_connection(place))
            for message in (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" * 2, junk, oversized * 3):
                with (
                    socket.create_connection(place, 10) as raw,
                    contextlib.suppress(ConnectionError),
                ):
                    raw.sendall(message)
                    assert (
                        len(raw.makefile("rb").read()) <= 32
                    )  # A challenge or an alert, then the end.
            with (
                contextlib.suppress(ssl.SSLError, ConnectionError),
                no_certificate.wrap_socket(socket.create_connection(place, 10)) as raw,
            ):
                assert not raw.recv(1)
            for prefix in ("", "plain:"):
                address = "{}{}:{}".format(prefix, *place)
                with pytest.raises((InputError, JobError)):
                    await (await TcpNetwork(new_secret(), 0.5).connect(address, "a", "b")).call(
                        "ping"
                    )
                with contextlib.suppress(JobError):  # One of the two is the wrong way in.
                    insider = await TcpNetwork(read_secret(nodes.secret), 0.5).connect(
                        address, "a", "b"
                    )
                    insider.notify(
                        "push",
                        0,
                        "weights",
                        np.array([2**64 - 1], "u8"),
                        np.ones((1, 2), "f4"),
                        True,
                    )
                    insider.link._transport.write(oversized)
                    await insider.closed
        model = await job
    assert (model.coef_ == aangel.LinearSVC(epochs=1000, threads=2).fit(data).coef_).all()
    assert not [event for event in events if event["kind"] == "restart"]


def test_another_secret_or_version_is_refused(nodes, data, monkeypatch):
    succeed("secret", other := data.with_name("other"))
    words = [*train_svm(data), "--master", nodes.master, "--secret"]
    assert "does not have the secret" in command(*words, other).err
    monkeypatch.setattr("aangel.launch.contact.__version__", "9.9")
    assert (
        f"client runs aangel 9.9, but the master runs {aangel.__version__}"
        in command(*words, nodes.secret).err
    )


def test_a_secret_is_private_and_never_overwritten(data):
    succeed("secret", path := data.with_name("secret"))
    assert path.stat().st_mode & 0o777 == 0o600
    assert command("secret", path).status == 2
    data.chmod(0o600)
    with pytest.raises(InputError, match="not a secret"):
        read_secret(data)


def test_a_detached_job_outlives_its_client(data, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(data.parent))
    words = [*AANGEL, *train_svm(data), "--workers=2", "--detach"]
    with subprocess.Popen([*words, "--epochs", str(10**9)], start_new_session=True) as client:
        client.wait()
    try:
        with pytest.raises(ProcessLookupError):
            os.killpg(client.pid, signal.SIGHUP)
        wait_until(lambda: "epoch" in succeed("logs", 1))
        assert subprocess.check_output(words, text=True) == "2\n"
        assert "saved" in succeed("logs", "--follow")
        assert [line.split()[1] for line in succeed("status").splitlines()] == ["running", "done"]
        job = psutil.Process(int((data.parent / "aangel/1/pid").read_text()))
        children = job.children()
    finally:
        succeed("stop", 1)
    assert succeed("status", 1).split()[1] == "stopped"
    assert len(children) == 4 and not any(each.is_running() for each in children)
    assert command("stop", 7).status == 2
